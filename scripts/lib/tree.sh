# shellcheck shell=bash
# A tree of another release of Debian. The script that sources this sets `tree` and `packages`, and
# defines `make_tree`.
declare top builds cache tree packages tree_packages

# isolated COMMAND...: as root, in a mount namespace whose mounts end with the command.
isolated() {
    local user=()
    [ "$(id -u)" = 0 ] || user=(--map-auto --map-root-user)
    unshare "${user[@]}" --mount "$@"
}

inside() {
    # shellcheck disable=SC2016
    isolated bash -ec '
        tree=$1 top=$2 builds=$3
        shift 3
        # A further mount namespace can be made inside only if the root is a mount point.
        mount --bind "$tree" "$tree"
        for folder in /proc /sys /dev "$top" "$builds"; do
            mkdir -p "$tree$folder"
            mount --rbind "$folder" "$tree$folder"
        done
        exec chroot "$tree" env -C "$top" -u TMPDIR -u XDG_CACHE_HOME \
            HOME=/root LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin "$@"
    ' - "$tree" "$top" "$builds" "$@"
}

# bootstrap SUITE [DEBOOTSTRAP OPTION]...
bootstrap() {
    local mirror
    mirror=$(debian_mirror)
    say "making a tree of Debian $1 in $tree"
    isolated rm -rf --one-file-system "$tree"
    # In a user namespace device nodes cannot be made, which debootstrap forgives a container.
    quietly isolated env container=lxc debootstrap --variant=minbase "${@:2}" "$1" "$tree" "$mirror" ||
        die "debootstrap failed"
    # The tree reaches the mirror as this host does, and starts no daemon.
    apt-config dump --no-empty Acquire::http Acquire::https >"$tree/etc/apt/apt.conf.d/90host"
    cp /etc/hosts "$tree/etc/"
    printf '#!/bin/sh\nexit 101\n' >"$tree/usr/sbin/policy-rc.d"
    chmod +x "$tree/usr/sbin/policy-rc.d"
    : >"$tree/packages"
}

install_packages() {
    say "installing in the tree: ${packages[*]}"
    quietly inside apt-get update &&
        quietly inside env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y --no-install-recommends "${packages[@]}" &&
        inside apt-get clean &&
        echo "${packages[*]}" >"$tree/packages"
}

# serve_tree --root | COMMAND...
serve_tree() {
    case ${1-} in
    '') usage 2 ;;
    -h | --help) usage 0 ;;
    esac
    need_packages "${tree_packages[@]}"
    quietly isolated true || die "cannot make a mount namespace; run this as root"
    mkdir -p "$cache" "$builds"
    (
        flock 9
        [ -f "$tree/packages" ] || make_tree
        [ "$(<"$tree/packages")" = "${packages[*]}" ] || install_packages || die "could not install"
    ) 9>"$tree.lock"
    if [ "$1" = --root ]; then echo "$tree"; else inside "$@"; fi
}
