# shellcheck shell=bash
# The commands other than mpirun, and the verbs conformance suite, which the report runs.
declare top build staged

test_case pingpong -- pingpong_tests Kernel
test_case pingpong-faults --rewires -- pingpong_tests Faults
test_case report -- report_on_both_hosts

pingpong_tests() {
    BUILD=$build python3 -B "$top/test/pingpong/cluster_test.py" "$@"
}

network_settings() {
    on_both 'ip -brief address; ip -brief link; ip route; rdma link'
}

report_on_both_hosts() {
    network_settings >before
    OMPI_MCA_btl_verbs_if_include=rxe0 \
        report_ends_with 0 "$(find "$staged" -path '*/bin/btl-verbs-report')" node0 node1
    expect_steps 'conformance of rxe0:1 on node'{0,1}' +passed' \
        {pingpong,messages,one-sided,benchmark}' +passed' 'btl_verbs stats: host=node1 ' \
        'bandwidth_mb_per_s/16384 '
    network_settings | diff before -
}
