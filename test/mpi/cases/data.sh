# shellcheck shell=bash
# Data arrives whole and in order, on a healthy fabric.

test_case every-path --both-series -- every_path sizes flood datatypes
test_case no-rings -- without_rings
test_case collectives --hosts 3 -- checks 6 collectives
test_case incast --hosts 12 -- checks 12 incast
test_case memory --both-series -- checks 2 read-only remap fork many-buffers
test_case memory-uncached --both-series -- checks_with mpi_leave_pinned=0 2 read-only remap sizes
test_case absent-sender -- checks 2 absent-sender
test_case absent-sender-no-rings -- checks_with btl_verbs_rings=off 2 absent-sender
test_case one-host --both-series --one-host --hosts 1 -- checks 4 collectives sizes=300000
test_case striping --adapters 2 -- striping
test_case footprint --both-series --adapters 2 -- footprint
test_case netpipe -- netpipe_integrity 5
test_case hpcc --slow -- hpcc_succeeds
allow_seconds 400 hpcc
soak_case 900 over-4-gib -- checks 2 huge

# checks_with PARAMETER=VALUE RANKS CHECK...
checks_with() {
    export "OMPI_MCA_$1"
    checks "${@:2}"
}

without_rings() {
    checks_with btl_verbs_rings=off 2 sizes flood
    expect_total ring_sends -eq 0
}

striping() {
    checks 2 sizes=$((8 << 20))
    expect_total bytes_softib0:1 -gt $((8 << 20))
    expect_total bytes_softib1:1 -gt $((8 << 20))
}

hpcc_succeeds() {
    local example=/usr/share/doc/hpcc/examples/_hpccinf.txt
    [ -f "$example" ] || fail "$example is missing: dpkg is set to leave out documentation"
    cp "$example" hpccinf.txt
    OPENBLAS_NUM_THREADS=1 job 4 hpcc
    grep -qx Success=1 hpccoutf.txt || fail "hpcc did not report Success=1"
}
