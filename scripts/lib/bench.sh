# shellcheck shell=bash
# The builds that scripts/bench and scripts/count measure.
declare top builds cache

newest=$cache/bench-openmpi-5.0.11-ucx-1.22.0
# The lean PML runs only in the release whose headers it was built with, which is Debian 13's.
for_lean=$cache/bench-openmpi-5.0.7-ucx-1.22.0

# build_for_jobs NAME: only the components, softib and the benchmarks.
build_for_jobs() {
    local needed='^(btl/mca/.*|test/(bench/(backlog|hostcost|speed|libturns.so)|softib/softib)): c_LINKER$'
    local targets
    quietly ninja -C "$builds/$1" build.ninja
    mapfile -t targets < <(ninja -C "$builds/$1" -t targets all | grep -E "$needed" | cut -d: -f1)
    quietly ninja -C "$builds/$1" "${targets[@]}"
}

# conda COMMAND PREFIX ARGUMENT...
conda() {
    command -v micromamba >/dev/null || die "conda-forge's Open MPI and UCX need micromamba"
    quietly micromamba "$1" --yes --root-prefix "$cache/micromamba" --prefix "$2" \
        --override-channels --channel conda-forge "${@:3}"
}

install_newest() {
    if [ ! -f "$newest/installed" ]; then
        say "installing conda-forge's Open MPI and UCX in $newest"
        rm -rf "$newest"
        conda create "$newest" 'openmpi=5.0.11=h*' ucx=1.22.0
        : >"$newest/installed"
    fi
    if [ ! -f "$for_lean/installed" ]; then
        say "installing conda-forge's Open MPI and UCX in $for_lean"
        rm -rf "$for_lean"
        conda create "$for_lean" 'openmpi=5.0.7=h*'
        # That package names UCX 1.18, whose interface 1.22 keeps.
        conda install "$for_lean" --no-deps ucx=1.22.0
        : >"$for_lean/installed"
    fi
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
