# shellcheck shell=bash
# btl-verbs-report, as installed.
declare build

test_case report-usage --bare -- report_usage
test_case report-failing-step --slow --one-host --adapters 2 -- report_goes_on
test_case report-hanging-step --slow --bare -- report_ends_a_hang

stage_report() {
    meson install -C "$build" --no-rebuild --destdir "$PWD/staged" >install.log
    report=$(find "$PWD/staged" -path '*/bin/btl-verbs-report')
}

report_usage() {
    local words status
    stage_report
    "$report" --help | grep -q 'Exit status'
    for words in '' localhost 'localhost localhost localhost' 'localhost a,b' \
        '--bogus localhost localhost' '-t 0 localhost localhost' '--largest=5M localhost localhost' \
        'localhost localhost --port' 'localhost localhost -o' '-o no/folder localhost localhost'; do
        status=0
        # shellcheck disable=SC2086
        "$report" $words >out 2>err || status=$?
        expect "the status of '$words'" "$status" -eq 2
        expect "the number of complaints" "$(grep -c '^btl-verbs-report: ' err)" -eq 1
    done
    [ ! -e btl-verbs-report.txt ] || fail "a refused run left a report"
}

report_goes_on() {
    stage_report
    softib port 0/softib1:1 down
    report_ends_with 1 "$report" localhost localhost --port "$(spare_port)"
    expect_steps {'ports of localhost',pingpong}' +FAILED with status 1' \
        {'conformance of softib0:1 on localhost',messages,one-sided,benchmark}' +passed'
    grep -q port-down btl-verbs-report.txt || fail "the report lacks the cause"
}

report_ends_a_hang() {
    local pid status=0
    stage_report
    mkdir bin
    # shellcheck disable=SC2016
    printf '%s\n' '#!/bin/sh' '[ "$1" != --version ] || exit' 'echo stuck; echo $$ >stuck' \
        'exec sleep 100' >bin/mpirun
    chmod +x bin/mpirun
    PATH=$PWD/bin:$PATH report_ends_with 1 "$report" localhost localhost --timeout 1
    expect_steps 'ports of localhost +FAILED: no end' 'benchmark +FAILED: no end'

    rm stuck
    PATH=$PWD/bin:$PATH "$report" localhost localhost >out 2>err &
    pid=$!
    await "the first step" test -s stuck
    kill "$pid"
    wait "$pid" || status=$?
    expect "the status after a signal" "$status" -eq 3
    expect_steps 'ports of localhost +interrupted' 'stuck$'
    ! kill -0 "$(<stuck)" 2>/dev/null || fail "the step outlived the report"
}
