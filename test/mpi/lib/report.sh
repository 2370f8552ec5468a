# shellcheck shell=bash
# Running btl-verbs-report within a case.
declare job_seconds

# report_ends_with STATUS COMMAND...
report_ends_with() {
    local status=0
    timeout -k 15 "$job_seconds" "${@:2}" --largest 16384 >out 2>err || status=$?
    expect "the report's status" "$status" -eq "$1"
}

# expect_steps REGEX...: each begins a line of the report.
expect_steps() {
    local wanted
    for wanted; do
        grep -qE "^$wanted" btl-verbs-report.txt || fail "the report lacks '$wanted'"
    done
}

# Below the ephemeral range, and apart from that of other runs on this machine.
spare_port() {
    echo $((20000 + $$ % 10000))
}
