# shellcheck shell=bash
# Soft-iWARP, with no parameter set.

test_case iwarp-data --siw -- iwarp_data
test_case iwarp-four-ranks --siw -- iwarp_four_ranks
test_case iwarp-faults --siw --rewires -- rails_come_and_go siw
test_case iwarp-only-rail --siw --rewires -- iwarp_only_rail 5
test_case iwarp-stranger --siw -- stranger_calls
test_case iwarp-pingpong --siw -- pingpong_tests ThroughRdmaCm.test_soft_iwarp
soak_case 600 iwarp-only-rail-long --siw --rewires -- iwarp_only_rail 120
soak_case 600 iwarp-absent-peer-long --siw -- absent_at_first_contact 100
soak_case 600 iwarp-threads --siw -- checks 2 threads

# With no RNR retry, one message more than the sleeper has buffers for would end the connection.
iwarp_data() {
    checks 2 late-receiver=3 incast=1000 absent-sender=80 sizes=$((1 << 20)) flood=2000 \
        datatypes=2000 read-only remap fork=2
    expect_connected_by rdmacm
    expect_used private_receives '(puts|gets)' bytes_siw0:1 bytes_siw1:1
}

# With no shared memory, so ranks of one host connect through its adapter.
iwarp_four_ranks() {
    one_sided messages 4 threads=2 windows=2000 atomics=1 staggered-exit
}

# take_port_down_for SECONDS [COMMAND...]
take_port_down_for() {
    set_link 1 0 down
    sleep "$1"
    "${@:2}"
    set_link 1 0 up
}

# iwarp_only_rail SECONDS
iwarp_only_rail() {
    OMPI_MCA_btl_verbs_if_include=siw0 start_traffic 2 --largest 100000 --messages --transfers
    survive "total loss for $1 s" lose_everything_for "$1"
    survive "the port is down for $1 s" take_port_down_for "$1"
    survive "the port returns with a new address" take_port_down_for 1 renumber 1 192.0.2.20
    stop_traffic
    expect_used puts gets repairs
}
