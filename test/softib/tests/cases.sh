# shellcheck shell=bash
# Runs a script's cases, and reports them in TAP. Each gets an empty folder, `set -e` and a time
# limit, and fails if it leaves a misuse in its output.

# wait_until COMMAND...: for at most 20 seconds.
wait_until() {
    local tries
    for ((tries = 0; tries < 400; tries++)); do
        if "$@"; then return; fi
        sleep 0.05
    done
    echo "gave up waiting for: $*"
    return 1
}

skip() {
    echo "$*" >skipped
    exit 0
}

# inside [OPTION]... -- FUNCTION [ARGUMENT]...: runs a function of this script in a fabric.
inside() {
    local options=()
    while [ "$1" != -- ]; do options+=("$1") && shift; done
    softib run "${options[@]}" -- "$script" --call "${@:2}"
}

run_case() {
    local number=$1 name=$2 folder
    folder=$(mktemp -d)
    # shellcheck disable=SC2086 # a case's words are its arguments
    if ! (cd "$folder" && timeout -k 5 120 "$script" --call $name) >"$folder/log" 2>&1 </dev/null ||
        grep -q '^softib: misuse:' "$folder/log"; then
        echo "not ok $number - $name"
        tail -n 30 "$folder"/* | sed 's/^/# /'
    elif [ -f "$folder/skipped" ]; then
        echo "ok $number - $name # SKIP $(<"$folder/skipped")"
    else
        echo "ok $number - $name"
    fi
    rm -rf "$folder"
}

# run_cases CASE...
run_cases() {
    local name number=0
    echo "1..$#"
    for name; do run_case $((++number)) "$name"; done
}

# serve_call ARGUMENT...: does not return if the script was started to run one of its functions.
serve_call() {
    [ "${1-}" = --call ] || return 0
    set -eE
    trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR
    "${@:2}"
    exit
}

script=$(realpath "$0")
