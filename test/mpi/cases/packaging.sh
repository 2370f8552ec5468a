# shellcheck shell=bash
# A job from each form in which the project is handed out. Nothing is installed into the system.
declare top programs

# Each compiles the project anew; the gate has `installed` for that.
# They need git and debhelper, which the tree for Open MPI 5 lacks.
if ! is_openmpi5; then
    test_case packaging-tarball --slow --bare -- from_the_tarball
    test_case packaging-deb --slow --bare -- from_the_package
    test_case packaging-clone --slow --bare -- from_a_clone
    allow_seconds 900 packaging-{tarball,deb,clone}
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
    for name in btl-verbs-mpirun btl-verbs-pingpong btl-verbs-report softib; do
        compgen -G "$1/share/man/man1/$name.1*" || fail "$name has no manual"
    done
    "$mpirun" --print-env >settings
    grep -qF "OMPI_MCA_mca_base_component_path='$(realpath "$1")/" settings ||
        fail "the component is not sought under $1"
    job 2 "$programs/mpi-check" collectives
    softib run -- "$1/bin/btl-verbs-pingpong" --list >list
    grep -q softib0 list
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
    expect "the package's version" "$(dpkg-deb --field btl-verbs_*.deb Version)" = \
        "$(sed -n "s/^  version: '\(.*\)',$/\1/p" origin/meson.build)"
    dpkg-deb --extract btl-verbs_*.deb root
    expect_working "$PWD/root/usr"
}

from_a_clone() {
    make_origin
    git clone -q "file://$PWD/origin" clone
    install_from clone
    expect_working "$PWD/prefix"
}
