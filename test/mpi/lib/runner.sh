# shellcheck shell=bash
# Lists and runs test cases, and reports in TAP. A case is a shell function, which runs under
# `set -e` in a process and a folder of its own.
#
# The script that sources this defines `enclose COMMAND...`, which runs a case's process, and
# `prepare_case`, which that process calls first. Both may read the case's `options`.

runner=$(realpath "$0")
names=() options=() default_seconds=150 soak=false pattern='*'
declare -A case_options case_command case_seconds is_soak

# test_case NAME [OPTION]... -- FUNCTION [ARGUMENT]...
test_case() {
    local name=$1 words=()
    shift
    while [ "$1" != -- ]; do words+=("$1") && shift; done
    shift
    [ -z "${case_command[$name]-}" ] || die "two cases are named $name"
    names+=("$name")
    case_options[$name]=${words[*]@Q} case_command[$name]=${*@Q} case_seconds[$name]=$default_seconds
}

# soak_case SECONDS NAME ...: a case that runs only with --soak, within its own time limit.
soak_case() {
    test_case "${@:2}"
    case_seconds[$2]=$1 is_soak[$2]=true
}

# allow_seconds SECONDS NAME...: a longer limit, for cases that a busy machine slows the most.
allow_seconds() {
    local name
    for name in "${@:2}"; do case_seconds[$name]=$1; done
}

load_options() {
    eval "options=(${case_options[$1]})"
}

has_option() {
    [[ " ${options[*]} " == *" $1 "* ]]
}

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# A measurement, which is shown but never judged.
figure() {
    echo "figure: $*"
}

# await WHAT COMMAND...: until the command succeeds. The bound is there to end a hang.
await() {
    local what=$1 deadline=$((SECONDS + job_seconds / 2))
    shift
    until "$@"; do
        [ "$SECONDS" -lt "$deadline" ] || fail "waited in vain for $what"
        sleep "${poll_interval:-0.05}"
    done
}

chosen_names() {
    local name
    for name in "${names[@]}"; do
        # shellcheck disable=SC2053
        if [[ $name == $pattern && ${is_soak[$name]-false} == "$soak" ]]; then echo "$name"; fi
    done
}

# A case that fails leaves its job behind, and no later case should meet it.
end_background_jobs() {
    local pid
    for pid in $(jobs -p); do
        kill "$pid" 2>/dev/null && wait "$pid"
    done || true
}

perform_case() {
    set -eEu -o pipefail
    trap '[ $BASH_SUBSHELL != 0 ] || echo "FAILED: ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
    trap end_background_jobs EXIT
    # A job that hangs is ended before its case is, which can then say so.
    # shellcheck disable=SC2034
    job_seconds=$((${case_seconds[$1]} - 30))
    load_options "$1"
    prepare_case
    eval "${case_command[$1]}"
}

# run_case NUMBER NAME FOLDER
run_case() {
    local number=$1 name=$2 folder=$3 start=$SECONDS verdict=ok
    load_options "$name"
    rm -rf "$folder" && mkdir -p "$folder"
    (cd "$folder" && enclose timeout -k 10 "${case_seconds[$name]}" \
        "$runner" --perform "$build" "$name") </dev/null >"$folder/log" 2>&1 || verdict='not ok'
    if grep -qs '^softib: misuse:' "$folder"/{log,out,err}; then verdict='not ok'; fi

    echo "$verdict $number - $name ($((SECONDS - start)) s)"
    sed -n 's/^figure: /#   /p' "$folder/log"
    [ "$verdict" != ok ] || return 0
    (cd "$folder" && tail -v -n 25 log out err 2>/dev/null) | tr -d '\0' | sed 's/^/#   /'
    return 1
}

# run_cases LOG_FOLDER
run_cases() {
    local name chosen number=0 status=0
    mapfile -t chosen < <(chosen_names)
    echo "1..${#chosen[@]}"
    for name in "${chosen[@]}"; do
        run_case $((++number)) "$name" "$1/$name" || status=1
    done
    return "$status"
}

# Sets `action`, `build`, `pattern` and `soak` from: [--ACTION] [--soak] BUILD [PATTERN]
parse_runner_arguments() {
    action=run
    while [[ ${1-} == --* ]]; do
        case $1 in
        --soak) soak=true ;;
        --list | --suites | --perform | --inside) action=${1#--} ;;
        --help) usage 0 ;;
        *) usage 2 ;;
        esac
        shift
    done
    [[ $# == [12] ]] || usage 2
    build=$(realpath "$1") pattern=${2:-*}
    [ -x "$build/scripts/btl-verbs-mpirun" ] || die "$1 is not a build of this project"
}

# Lists or performs, if that was asked for, and exits; returns if cases are to be run.
serve_runner_action() {
    case $action in
    list) chosen_names ;;
    perform) perform_case "$pattern" ;;
    *)
        [ -n "$(chosen_names)" ] || die "no case matches '$pattern'; --list names them"
        return
        ;;
    esac
    exit
}
