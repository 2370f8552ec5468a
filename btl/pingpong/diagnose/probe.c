#include "btl/pingpong/diagnose/probe.h"

#include <string.h>

#include "btl/pingpong/diagnose/pairing.h"
#include "btl/pingpong/measure/run.h"
#include "btl/pingpong/measure/workload.h"

enum {
    SMALLEST = 8,
    /* After so many times --timeout, a silent port is tried with no further port of the peer. */
    TIMEOUTS_FOR_SEARCH = 5,
};

struct prober {
    struct tool *tool;
    uint64_t search_ends;
    unsigned good_pairs, failure_count;
    struct port_record {
        bool works, is_reported;
        const struct failure *first_failure;
    } ports[SIDE_COUNT][MAX_RAILS];
    struct failure {
        const struct port_pair *pair;
        struct finding finding;
    } failures[MAX_RAILS * MAX_RAILS];
    struct run run;
};

static bool check(struct run *run, enum operation operation, size_t size)
{
    run_note_step(run, operation, size);
    return workload_check(&run->traffic, operation, size);
}

/* Sends ever larger messages, up to `largest`. Returns the last size that passed. */
static size_t send_growing_sizes(struct prober *prober, const struct port_pair *pair,
                                 size_t largest)
{
    uint32_t rails[] = {1u << pair->index[SIDE_CLIENT], 1u << pair->index[SIDE_SERVER]};
    struct run *run = &prober->run;
    char route[sizeof run->route] = "";
    size_t passed = 0;

    text_append(route, sizeof route, "between %s and %s", pair->ends[SIDE_CLIENT]->name,
                pair->ends[SIDE_SERVER]->name);
    if (!run_begin(run, prober->tool, rails, largest, false, route))
        return 0;
    for (size_t size = SMALLEST; size <= largest && check(run, OPERATION_SEND, size); size *= 2)
        passed = size;
    if (passed == PROBED_SIZE && check(run, OPERATION_PUT, PROBED_SIZE))
        check(run, OPERATION_GET, PROBED_SIZE);
    return passed;
}

/* Returns false if the whole test must end. */
static bool try_pair(struct prober *prober, const struct port_pair *pair, struct finding *finding)
{
    if (pair_is_hopeless(pair)) {
        *finding = (struct finding){.cause = pair->obstacle};
        text_append(finding->step, sizeof finding->step, "comparing the addresses of %s and %s",
                    pair->ends[SIDE_CLIENT]->name, pair->ends[SIDE_SERVER]->name);
        return true;
    }

    size_t passed = send_growing_sizes(prober, pair, PROBED_SIZE);
    if (!run_end(&prober->run))
        return false;
    *finding = prober->run.fault;
    if (finding->cause != CAUSE_DEAD_PATH)
        return true;
    if (!passed) {
        finding->cause = pair->obstacle ? pair->obstacle : CAUSE_DEAD_PATH;
        return true;
    }
    /*
     * If a small message passes again, the size was at fault and the path is alive. No MTU is over
     * 4 KiB, so a stall at a larger size has another cause.
     */
    if (passed > 4 * KIB)
        return true;
    if (send_growing_sizes(prober, pair, SMALLEST))
        finding->cause = CAUSE_PATH_MTU;
    return run_end(&prober->run);
}

static struct port_record *record_of(struct prober *prober, const struct port_pair *pair,
                                     enum side side)
{
    return &prober->ports[side][pair->index[side]];
}

/* A silent port may be cabled to another of the peer's ports, so try each that looks as good. */
static bool wants_pair(struct prober *prober, const struct port_pair *pair, enum side side)
{
    const struct port_record *port = record_of(prober, pair, side);
    const struct failure *failure = port->first_failure;

    if (port->works || !failure)
        return !port->works;
    return (failure->finding.cause == CAUSE_DEAD_PATH ||
            failure->finding.cause == CAUSE_NO_COMMON_SUBNET) &&
           pair->obstacle == failure->pair->obstacle &&
           async_now(&prober->tool->base) < prober->search_ends;
}

static bool probe_pair(struct prober *prober, const struct port_pair *pair)
{
    struct failure *failure = &prober->failures[prober->failure_count];

    if (!try_pair(prober, pair, &failure->finding))
        return false;
    report_rail(&prober->tool->report, pair->ends, failure->finding.cause);
    failure->pair = pair;
    if (failure->finding.cause)
        prober->failure_count++;
    else
        prober->good_pairs++;

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        struct port_record *port = record_of(prober, pair, side);

        if (!failure->finding.cause)
            port->works = true;
        else if (!port->first_failure)
            port->first_failure = failure;
    }
    return true;
}

/*
 * If both ports work with other ports, their silence only means that they are on separate fabrics.
 */
static void judge_failure(struct prober *prober, const struct failure *failure)
{
    enum cause cause = failure->finding.cause;
    bool is_news = cause == CAUSE_WRONG_DATA || cause == CAUSE_PATH_MTU;
    struct finding finding = {
        .cause = cause == CAUSE_DEAD_PATH && prober->good_pairs ? CAUSE_BAD_RAIL : cause};

    memcpy(finding.step, failure->finding.step, sizeof finding.step);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        struct port_record *port = record_of(prober, failure->pair, side);
        const struct host_port *end = failure->pair->ends[side];
        const char *saw = failure->finding.saw[side];

        is_news |= !port->works && !port->is_reported;
        port->is_reported = true;
        finding_note(&finding, side, "%s is %s, MTU %u%s%s%s", end->name, end->state, end->mtu,
                     port->works ? ", and works with another port" : "", saw[0] ? "; " : "", saw);
    }
    if (is_news)
        verdict_add(&prober->tool->verdict,
                    prober->good_pairs && cause != CAUSE_WRONG_DATA ? STATUS_DEGRADED
                                                                    : STATUS_FAILED,
                    &finding);
}

unsigned probe_rails(struct tool *tool, uint32_t bad[SIDE_COUNT])
{
    const struct host *const hosts[] = {&tool->hosts[SIDE_CLIENT], &tool->hosts[SIDE_SERVER]};
    struct prober prober = {
        .tool = tool,
        .search_ends =
            async_now(&tool->base) + TIMEOUTS_FOR_SEARCH * SECOND * tool->options.timeout,
    };
    struct port_pair pairs[MAX_RAILS * MAX_RAILS];
    unsigned count = port_pairs_sort(hosts, pairs);

    for (const struct port_pair *pair = pairs; pair < pairs + count; pair++)
        if ((wants_pair(&prober, pair, SIDE_CLIENT) || wants_pair(&prober, pair, SIDE_SERVER)) &&
            !probe_pair(&prober, pair))
            return 0;
    for (unsigned i = 0; i < prober.failure_count; i++)
        judge_failure(&prober, &prober.failures[i]);

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        bad[side] = 0;
        for (unsigned i = 0; i < host_working_ports(hosts[side]); i++)
            bad[side] |= (uint32_t)!prober.ports[side][i].works << i;
    }
    return tool->verdict.status < STATUS_FAILED ? prober.good_pairs : 0;
}
