# shellcheck shell=bash
# The builds that scripts/bench and scripts/count measure.
declare top builds cache

newest_packages=('openmpi=5.0.11=h*' ucx=1.22.0)
newest=$cache/bench-openmpi-5.0.11-ucx-1.22.0

# build_for_jobs NAME: only the components, softib and the benchmarks.
build_for_jobs() {
    local needed='^(btl/mca/.*|test/(bench/(backlog|hostcost|speed|libturns.so)|softib/softib)): c_LINKER$'
    local targets
    quietly ninja -C "$builds/$1" build.ninja
    mapfile -t targets < <(ninja -C "$builds/$1" -t targets all | grep -E "$needed" | cut -d: -f1)
    quietly ninja -C "$builds/$1" "${targets[@]}"
}

install_newest() {
    [ ! -f "$newest/installed" ] || return 0
    command -v micromamba >/dev/null || die "conda-forge's Open MPI and UCX need micromamba"
    say "installing conda-forge's Open MPI and UCX in $newest"
    rm -rf "$newest"
    quietly micromamba create --yes --root-prefix "$cache/micromamba" --prefix "$newest" \
        --override-channels --channel conda-forge "${newest_packages[@]}"
    : >"$newest/installed"
}

# build_for_newest PREFIX: for an Open MPI 5.0 that has no development headers.
build_for_newest() {
    local source
    source=$("$top/scripts/conda-forge" 5.0 --source)
    (
        export PATH=$1/bin:$PATH PKG_CONFIG_PATH=$1/lib/pkgconfig
        configure bench-newest -Dtests=disabled "-Dopenmpi_source=$source" \
            "-Dpkg_config_path=$PKG_CONFIG_PATH"
        build_for_jobs bench-newest
    )
}
