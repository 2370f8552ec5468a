#include "btl/pingpong/client.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "btl/pingpong/diagnose/probe.h"
#include "btl/pingpong/measure/soak.h"
#include "btl/pingpong/measure/workload.h"

#define RETRY_FOR (10 * SECOND)
#define RETRY_PAUSE (100 * MILLISECOND)
/* An address that swallows packets must leave time for the others. */
#define CONNECT_TIME (3 * SECOND)

static bool may_wait(struct tool *tool, uint64_t deadline)
{
    return async_now(&tool->base) < deadline && !tool_is_interrupted();
}

/* Returns 0 once our greeting has left, or an errno. */
static int greet(struct tool *tool, const struct addrinfo *address)
{
    struct side_channel *channel = &tool->channel;
    struct stream_owner owner = side_channel_owner(channel, tool_patience(tool));
    uint64_t deadline = async_now(&tool->base) + CONNECT_TIME;

    if (side_channel_init(channel, &tool->base,
                          stream_connect(async_event_base(&tool->base), address, &owner)))
        tool_send_hello(tool);
    while (channel->stream && !channel->flushed && may_wait(tool, deadline))
        tool_doze(tool);
    /* A server that has spoken and gone is there, even if it is not one of ours. */
    if (channel->flushed || channel->has_parcel || channel->error == EPROTO ||
        channel->error == EMSGSIZE)
        return 0;

    int error = channel->stream ? ETIMEDOUT : channel->error;
    side_channel_fini(channel);
    return error ? error : ECONNRESET;
}

static int greet_patiently(struct tool *tool, const struct addrinfo *addresses)
{
    uint64_t deadline = async_now(&tool->base) + RETRY_FOR;
    int error = EINTR;

    for (const struct addrinfo *address = addresses; may_wait(tool, deadline);) {
        if (!(error = greet(tool, address)))
            break;
        address = address->ai_next ? address->ai_next : addresses;
        for (uint64_t resume = async_now(&tool->base) + RETRY_PAUSE;
             address == addresses && may_wait(tool, resume);)
            tool_doze(tool);
    }
    return error;
}

static bool meet_server(struct tool *tool)
{
    const struct options *options = &tool->options;
    char step[sizeof tool->verdict.findings->step] = "";
    struct addrinfo *addresses;

    text_append(step, sizeof step, "calling %s on TCP port %u", options->server, options->port);
    if (!tool_resolve(tool, options->server, step, &addresses))
        return false;

    int error = greet_patiently(tool, addresses);
    freeaddrinfo(addresses);
    if (error) {
        verdict_fail(&tool->verdict,
                     tool_is_interrupted() ? CAUSE_INTERRUPTED : CAUSE_NOBODY_LISTENING, step,
                     SIDE_CLIENT, "%s", strerror(error));
        return false;
    }

    struct parcel *reply = tool_await(tool, step);
    if (reply && reply->type == PARCEL_BUSY) {
        verdict_fail(&tool->verdict, CAUSE_SERVER_BUSY, step, SIDE_CLIENT, "a refusal");
        side_channel_fini(&tool->channel);
        return false;
    }
    return reply && tool_read_hello(tool, reply);
}

static bool measure(void *context, enum operation operation, size_t size)
{
    struct attempt *attempt = context;
    struct result result;

    attempt_note_step(attempt, operation, size);
    if (!exercise_measure(&attempt->traffic, operation, size, &result))
        return false;
    report_result(&attempt->traffic.tool->report, &result);
    return true;
}

static void judge_attempt(struct verdict *verdict, struct attempt *attempt)
{
    struct finding *fault = &attempt->fault;

    if (attempt->caveat.cause)
        verdict_add(verdict, STATUS_DEGRADED, &attempt->caveat);
    if (fault->cause) {
        verdict_add(verdict, fault->cause == CAUSE_OVER_LIMIT ? STATUS_MISUSE : STATUS_FAILED,
                    fault);
    } else if (attempt->migrations || attempt->repairs) {
        struct finding finding = {.cause = CAUSE_UNSTABLE_PATH, .step = "running over all rails"};

        finding_note(&finding, SIDE_CLIENT, "migrations: %" PRIu64 ", repairs: %" PRIu64 "; %s",
                     attempt->migrations, attempt->repairs, fault->saw[SIDE_CLIENT]);
        finding_note(&finding, SIDE_SERVER, "%s", fault->saw[SIDE_SERVER]);
        verdict_add(verdict, STATUS_DEGRADED, &finding);
    }
}

static void test_fabric(struct tool *tool)
{
    const struct options *options = &tool->options;
    uint32_t bad[SIDE_COUNT];
    struct attempt attempt;

    host_judge(&tool->hosts[SIDE_SERVER], SIDE_SERVER, &tool->verdict);
    /* From here on the transport's notices are part of what each end saw. */
    tool->shows_notices = false;
    if (tool->verdict.status >= STATUS_FAILED || !probe_rails(tool, bad))
        return;

    uint32_t rails[] = {~bad[SIDE_CLIENT], ~bad[SIDE_SERVER]};
    if (attempt_begin(&attempt, tool, rails, options->largest, options->soak, "over all rails")) {
        if (options->soak)
            soak_run(&attempt);
        else
            exercise_each(options, measure, &attempt);
    }
    /* Wrong data must be told even if the server is lost as well. */
    if (attempt_end(&attempt) || attempt.fault.cause == CAUSE_WRONG_DATA)
        judge_attempt(&tool->verdict, &attempt);
}

void client_run(struct tool *tool)
{
    struct parcel parcel;

    if (!tool_survey(tool))
        return;
    host_judge(&tool->hosts[SIDE_CLIENT], SIDE_CLIENT, &tool->verdict);
    /* Even with no port that works: the server waits to hear of it. */
    if (meet_server(tool))
        test_fabric(tool);
    parcel_start(&parcel, PARCEL_VERDICT);
    parcel_verdict(&parcel, &tool->verdict);
    side_channel_send(&tool->channel, &parcel);
    tool_hang_up(tool);
}
