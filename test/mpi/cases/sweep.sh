# shellcheck shell=bash
# btl-verbs-sweep.

test_case sweep-blame --bare -- admin_tests blame
test_case sweep-few-hosts --slow --hosts 5 --ports 2 -- with_status admin_tests sweep Few
allow_seconds 400 sweep-few-hosts
# Nothing in this long case depends on the series.
if ! is_openmpi5; then
    test_case sweep-64-hosts --slow --hosts 64 -- with_status admin_tests sweep Partition
    allow_seconds 400 sweep-64-hosts
fi
