# shellcheck shell=bash
# A job from each form in which the project is handed out. Nothing is installed into the system.
declare top programs

# Each compiles the project anew.
# They need git, debhelper and rpm, which the tree for Open MPI 5 lacks.
if ! is_openmpi5; then
    test_case packaging-tarball --slow --bare -- from_the_tarball
    test_case packaging-deb --slow --bare -- from_the_package
    test_case packaging-clone --slow --bare -- from_a_clone
    test_case packaging-rpm --slow --bare -- from_the_rpm
    test_case packaging-refusals --slow --bare -- setup_refuses
    allow_seconds 900 packaging-{tarball,deb,clone,rpm}
fi

# Commits the sources as they are now to a repository in `origin`: they may have uncommitted
# changes, or come from a tarball.
make_origin() {
    export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
    unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
    git init -q origin
    git --git-dir origin/.git --work-tree "$top" add -A
    git -C origin -c user.name=test -c user.email=test@example.org commit -q -m Snapshot
    git -C origin reset -q --hard
}

project_version() {
    sed -n "s/^  version: '\(.*\)',$/\1/p" "$top/meson.build"
}

# install_from SOURCE: into `prefix`, and removes the source.
install_from() {
    meson setup "$1/build" "$1" --prefix "$PWD/prefix" --buildtype plain -Dtests=disabled
    meson install -C "$1/build"
    rm -rf "$1"
}

# expect_working PREFIX: its commands and manuals are there, and its own component carries a job.
expect_working() {
    local name mpirun=$1/bin/btl-verbs-mpirun
    local PATH=$1/bin:$PATH
    use_fabric
    rm -rf origin
    for name in btl-verbs-{mpirun,pingpong,report,status,drain,sweep} softib; do
        compgen -G "$1/share/man/man1/$name.1*" || fail "$name has no manual"
        "$1/bin/$name" --help >help
    done
    "$mpirun" --print-env >settings
    grep -qF "OMPI_MCA_mca_base_component_path='$(realpath "$1")/" settings ||
        fail "the component is not sought under $1"
    job 2 "$programs/mpi-check" collectives
    OMPI_MCA_pml=lean OMPI_MCA_pml_lean_stats=1 checks 2 collectives=100
    softib run -- "$1/bin/btl-verbs-pingpong" --list >list
    grep -q softib0 list
    softib run -- "$1/bin/btl-verbs-drain" --dir . >list
    grep -q '^softib0:1 .* up$' list
}

from_the_tarball() {
    make_origin
    meson setup origin/build origin -Dtests=disabled
    meson dist -C origin/build --no-tests
    mkdir unpacked
    tar -C unpacked --strip-components 1 -xf origin/build/meson-dist/btl-verbs-*.tar.xz
    install_from unpacked
    expect_working "$PWD/prefix"
}

from_the_package() {
    make_origin
    (cd origin && DEB_BUILD_OPTIONS='noopt noautodbgsym' dpkg-buildpackage --build=binary --no-sign)
    expect "the package's version" "$(dpkg-deb --field btl-verbs_*.deb Version)" = "$(project_version)"
    dpkg-deb --extract btl-verbs_*.deb root
    expect_working "$PWD/root/usr"
}

from_a_clone() {
    make_origin
    git clone -q "file://$PWD/origin" clone
    install_from clone
    expect_working "$PWD/prefix"
}

# Debian's rpm knows none of this system's packages, so the spec's BuildRequires are passed over.
from_the_rpm() {
    local name
    name=btl-verbs-$(project_version)
    make_origin
    git -C origin archive --prefix "$name/" HEAD | xz -0 >"$name.tar.xz"
    HOME=$PWD rpmbuild -tb --nodeps --define "_topdir $PWD/rpm" --define 'optflags -O0' \
        --define 'debug_package %{nil}' "$name.tar.xz"
    HOME=$PWD rpm -qp --provides rpm/RPMS/*/"$name"-*.rpm >provided
    ! grep '\.so' provided || fail "the package offers its private libraries to others"
    mkdir root
    rpm2cpio rpm/RPMS/*/"$name"-*.rpm | cpio -id -D root
    expect_working "$PWD/root/usr"
}

# setup_fails REGEX [MESON OPTION]...
setup_fails() {
    rm -rf refused
    ! meson setup refused "$top" -Dtests=disabled "${@:2}" >out 2>&1 || fail "meson setup passed"
    grep -qE -- "$1" out || fail "the message lacks '$1'"
}

# edit_package NAME SED_SCRIPT: pkgconf finds a changed copy of a package's file, and of no other.
edit_package() {
    rm -rf packages && mkdir packages
    sed "$2" "$(pkgconf --variable pcfiledir "$1")/$1.pc" >"packages/$1.pc"
}

setup_refuses() {
    export PKG_CONFIG_PATH=$PWD/packages
    edit_package ompi-c "s|^Cflags:.*|Cflags: -I$PWD|"
    setup_fails "meson setup $PWD/refused -Dopenmpi_source=.*openmpi-$(built_for)"
    setup_fails 'there is no .*/absent.tar' -Dopenmpi_source=absent.tar
    mkdir -p other/opal
    printf 'major=4\nminor=0\n' >other/VERSION
    setup_fails "is Open MPI 4.0, but $(built_for).* is installed" -Dopenmpi_source="$PWD/other"

    edit_package libibverbs 's/^Version:.*/Version: 1.12.35.0/'
    setup_fails 'rdma-core 35, and 36 or later'

    mkdir bin old
    printf '#!/bin/sh\nompi_info "$@" | sed s/dlopen:yes/dlopen:no/\n' >bin/ompi_info
    chmod +x bin/ompi_info
    edit_package ompi-c "s|^prefix=.*|prefix=$PWD|"
    setup_fails 'cannot load components'

    echo '#define HWLOC_API_VERSION 0x20000' >old/hwloc.h
    edit_package hwloc "s|^Cflags:.*|Cflags: -I$PWD/old|"
    setup_fails 'hwloc .* is too old'
}
