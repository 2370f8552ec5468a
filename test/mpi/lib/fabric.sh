# shellcheck shell=bash disable=SC2034
# A case's softib fabric, and what Open MPI takes its hosts for. On separate hosts, a job
# needs no options.

placement=()

use_plain_machine() {
    placement=(--oversubscribe --bind-to none)
    export OMPI_MCA_btl_tcp_if_include=lo
}

# Shared memory would carry all the data of one host, so the component has to be named.
use_one_host() {
    use_plain_machine
    export OMPI_MCA_btl=self,verbs OMPI_MCA_osc=rdma
}

# use_fabric [SOFTIB OPTION]...: in a --bare case, each job gets a fabric of separate hosts.
use_fabric() {
    fabric=(softib run --hosts 2 --separate-hosts "$@" --)
    if softib run --separate-hosts -- printenv SOFTIB_SEPARATE_HOSTS >/dev/null; then
        placement=()
        unset OMPI_MCA_btl_tcp_if_include
    else
        use_one_host
    fi
}

# Prints how many hosts Open MPI sees, in a case with the usual two.
count_hosts() {
    echo $((${SOFTIB_SEPARATE_HOSTS:-0} + 1))
}

# Prints one of the counters of `softib stats`.
fabric_count() {
    softib stats | tr ' ' '\n' | sed -n "s/^$1=//p"
}

# fabric_reaches COUNTER LEAST: a condition for `await`.
fabric_reaches() {
    [ "$(fabric_count "$1")" -ge "$2" ]
}
