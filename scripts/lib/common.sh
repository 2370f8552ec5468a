# shellcheck shell=bash disable=SC2034
# What the scripts share: places, messages, Debian packages and builds.

top=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
builds=$(realpath -m "${BTL_VERBS_BUILDS:-$top/builds}")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/btl-verbs
PATH=$PATH:/usr/sbin:/sbin

build_packages=(gcc libc6-dev meson ninja-build pkgconf libibverbs-dev librdmacm-dev
    ibverbs-providers libevent-dev libhwloc-dev libopenmpi-dev libpmix-dev openmpi-bin)
test_packages=(ibverbs-utils perftest netpipe-openmpi hpcc valgrind strace iproute2
    procps python3 git xz-utils build-essential debhelper rpm cpio environment-modules)
lint_packages=(clang-format clang-tidy shellcheck mypy flake8)
cluster_packages=(qemu-system-x86 busybox-static kmod cpio xz-utils iproute2 rdmacm-utils)
module_packages=(gcc make binutils libelf1)
tree_packages=(debootstrap debian-archive-keyring)
[ "$(id -u)" = 0 ] || tree_packages+=(uidmap)

strict=(-Dwerror=true -Dtests=enabled)

say() {
    echo "${0##*/}: $*" >&2
}

die() {
    say "$@"
    exit 2
}

# usage STATUS: prints the comment at the head of the script, and exits.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0" >&$(($1 ? 2 : 1))
    exit "$1"
}

existing_folder() {
    [ -d "$1" ] || die "no such folder: $1"
    realpath "$1"
}

can_be_root() {
    [ "$(id -u)" = 0 ] || sudo -n true 2>/dev/null || { [ -t 0 ] && sudo true; } 2>/dev/null
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

refresh_package_lists() {
    if can_be_root; then as_root apt-get -qq update >&2; fi
}

# need_packages PACKAGE...: installs those that are missing, or names them and exits.
need_packages() {
    local package installed missing=()
    if ! command -v dpkg-query >/dev/null; then
        say "this is not Debian, so nothing is installed; its packages would be: $*"
        return
    fi
    installed=$(dpkg-query -W -f '${Package} ${db:Status-Status}\n' "$@" 2>/dev/null) || true
    for package; do
        grep -qxF "$package installed" <<<"$installed" || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    can_be_root || die "packages are missing; as root, run: apt-get install ${missing[*]}"
    say "installing ${missing[*]}"
    refresh_package_lists
    quietly as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends "${missing[@]}" ||
        die "could not install: ${missing[*]}"
}

debian_mirror() {
    local mirror
    refresh_package_lists
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)
    [ -n "$mirror" ] || die "apt names no Debian mirror; run apt-get update as root"
    echo "$mirror"
}

# quietly COMMAND...: shows the output only if the command fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    echo "$output" >&2
    return 1
}

# configure NAME [MESON OPTION]...: sets up $builds/NAME, unless it has these options already.
configure() {
    local folder=$builds/$1 again=()
    shift
    if [ -f "$folder/build.ninja" ]; then
        [ "$(cat "$folder/options" 2>/dev/null)" != "$*" ] || return 0
        again=(--wipe)
    fi
    quietly meson setup "${again[@]}" "$folder" "$top" "$@" && echo "$*" >"$folder/options"
}

# build NAME [MESON OPTION]...
build() {
    configure "$@" && quietly ninja -C "$builds/$1"
}

# build_for_openmpi5 NAME [MESON OPTION]...: in the Debian 13 tree.
build_for_openmpi5() {
    "$top/scripts/debian13" env BTL_VERBS_BUILDS="$builds" \
        bash -c '. scripts/lib/common.sh && build "$@"' - "$@"
}
