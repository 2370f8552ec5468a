# shellcheck shell=bash
# Connections through rdma_cm, on Soft-RoCE.

test_case rdmacm-data -- by_rdmacm checks 2 threads=5 sizes=200000 flood=1000 windows=20000 atomics=5
test_case rdmacm-absent-peer -- by_rdmacm absent_at_first_contact 8
test_case rdmacm-faults --rewires -- by_rdmacm rails_come_and_go rxe
test_case rdmacm-new-address --rewires -- by_rdmacm address_changes
test_case rdmacm-stranger -- by_rdmacm stranger_calls
test_case rdmacm-pingpong -- pingpong_tests ThroughRdmaCm.test_soft_roce
soak_case 600 rdmacm-absent-peer-long -- by_rdmacm absent_at_first_contact 100

by_rdmacm() {
    export OMPI_MCA_btl_verbs_connect=rdmacm
    "$@"
    expect_connected_by rdmacm
}

# absent_at_first_contact SECONDS
absent_at_first_contact() {
    checks 2 "late-receiver=$1" flood=100
}

# rails_come_and_go DRIVER
rails_come_and_go() {
    start_traffic 2
    expect_progress
    await_traffic_on 1
    survive "rail0 down" set_link 0 0 down
    set_link 0 0 up
    await_traffic_on 0
    # iWARP leaves silent loss to TCP, which takes many minutes to give up.
    if [ "$1" = rxe ]; then
        survive "rail1 drops every packet" set_loss 1 100
        set_loss 1 0
        await_traffic_on 1
    fi
    # The kernel holds the command until every user has let go of the device.
    survive "${1}0 removed" on node1 timeout 60 rdma link delete "${1}0"
    on node1 use-driver "$1" 0
    await_traffic_on 0
    stop_traffic
    expect_used repairs
}

# renumber HOST_NUMBER ADDRESS
renumber() {
    on "node$1" "ip address flush dev rail0 scope global && ip address add $2/28 dev rail0"
}

# On the only rail, so that the peer cannot be told over another.
address_changes() {
    OMPI_MCA_btl_verbs_if_include=rxe0 start_traffic 2 --largest 100000
    survive "node1 has a new address" renumber 1 192.0.2.20
    survive "node0 has a new address" renumber 0 192.0.2.21
    stop_traffic
    expect_used repairs
}

# The port of the job's listener on node0's rail0.
listening_port() {
    rdma resource show cm_id | sed -En '/state LISTEN.* comm traffic /s/.*src-addr [^ ]*:([0-9]+) .*/\1/p' |
        sed -n 1p
}

stranger_calls() {
    local address port status=0
    OMPI_MCA_btl_verbs_if_include=rail0 start_traffic 2 --largest 100000
    expect_progress
    address=$(address_of 0 0) port=$(listening_port)
    [ -n "$port" ] || fail "the job has no listener"
    on node1 timeout 60 rping -c -C 1 -a "${address%/*}" -p "$port" >stranger || status=$?
    expect "rping's status" "$status" -ne 0
    grep -q REJECTED stranger || fail "the stranger was not refused: $(<stranger)"
    expect_progress
    stop_traffic
    expect_quiet
    expect_total dropped -eq 1
    expect_total repairs -eq 0
}
