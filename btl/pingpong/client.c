#include "btl/pingpong/client.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "btl/pingpong/control/exchange.h"
#include "btl/pingpong/diagnose/probe.h"
#include "btl/pingpong/measure/soak.h"
#include "btl/pingpong/measure/workload.h"

#define RETRY_FOR (10 * SECOND)
#define RETRY_PAUSE (100 * MILLISECOND)
/* The limit for one of the server's addresses, so that a silent one leaves time for the others. */
#define CONNECT_TIME (3 * SECOND)

static bool may_wait(struct tool *tool, uint64_t deadline)
{
    return async_now(&tool->base) < deadline && !tool_is_interrupted();
}

/* Returns 0 once our HELLO has been written, or an errno. */
static int connect_and_send_hello(struct tool *tool, const struct addrinfo *address)
{
    struct side_channel *channel = &tool->channel;
    struct tcp_stream_owner owner = side_channel_owner(channel, tool_side_channel_timeout(tool));
    uint64_t deadline = async_now(&tool->base) + CONNECT_TIME;

    if (side_channel_init(channel, &tool->base,
                          tcp_stream_connect(async_event_base(&tool->base), address, &owner)))
        exchange_send_hello(tool);
    while (channel->stream && !channel->flushed && may_wait(tool, deadline))
        tool_poll_and_sleep(tool);
    /* A server that sent something and then closed is listening, even if it is no pingpong. */
    if (channel->flushed || channel->has_message || channel->error == EPROTO ||
        channel->error == EMSGSIZE)
        return 0;

    int error = channel->stream ? ETIMEDOUT : channel->error;
    side_channel_fini(channel);
    return error ? error : ECONNRESET;
}

static int connect_with_retries(struct tool *tool, const struct addrinfo *addresses)
{
    uint64_t deadline = async_now(&tool->base) + RETRY_FOR;
    int error = EINTR;

    for (const struct addrinfo *address = addresses; may_wait(tool, deadline);) {
        if (!(error = connect_and_send_hello(tool, address)))
            break;
        address = address->ai_next ? address->ai_next : addresses;
        for (uint64_t resume = async_now(&tool->base) + RETRY_PAUSE;
             address == addresses && may_wait(tool, resume);)
            tool_poll_and_sleep(tool);
    }
    return error;
}

/* Returns the server's next message after a BUSY, or NULL with the reason in the verdict. */
static struct control_msg *await_turn(struct tool *tool, struct control_msg *busy, const char *step)
{
    struct side_channel *channel = &tool->channel;
    uint32_t limit = tool->options.wait, ahead = 0;
    uint64_t deadline = async_now(&tool->base) + limit * SECOND;

    if (busy->codec.size == 0 || limit == 0) {
        verdict_fail(&tool->verdict, CAUSE_SERVER_BUSY, step, SIDE_CLIENT, "a refusal");
        side_channel_fini(channel);
        return NULL;
    }
    control_msg_clients_ahead(busy, &ahead);
    if (!exchange_check(tool, busy, CONTROL_MSG_BUSY, step))
        return NULL;
    fprintf(stderr, "The server is busy. Waiting up to %u s, behind %u client%s.\n", limit, ahead,
            ahead == 1 ? "" : "s");

    /* The server sends no heartbeats while it fills or checks another client's large buffer. */
    side_channel_set_timeout(channel, 0);
    while (!channel->has_message && channel->stream && may_wait(tool, deadline))
        tool_poll_and_sleep(tool);
    side_channel_set_timeout(channel, tool_side_channel_timeout(tool));
    if (channel->has_message || !channel->stream || tool_is_interrupted())
        return exchange_await(tool, step);
    verdict_fail(&tool->verdict, CAUSE_SERVER_BUSY, step, SIDE_CLIENT, "no turn within %u s",
                 limit);
    side_channel_fini(channel);
    return NULL;
}

static bool connect_to_server(struct tool *tool)
{
    const struct options *options = &tool->options;
    char step[sizeof tool->verdict.findings->step] = "";
    struct addrinfo *addresses;

    text_append(step, sizeof step, "calling %s on TCP port %u", options->server, options->port);
    if (!tool_resolve(tool, options->server, step, &addresses))
        return false;

    int error = connect_with_retries(tool, addresses);
    freeaddrinfo(addresses);
    if (error) {
        verdict_fail(&tool->verdict,
                     tool_is_interrupted() ? CAUSE_INTERRUPTED : CAUSE_NOBODY_LISTENING, step,
                     SIDE_CLIENT, "%s", strerror(error));
        return false;
    }

    struct control_msg *reply = exchange_await(tool, step);
    if (reply && reply->type == CONTROL_MSG_BUSY)
        reply = await_turn(tool, reply, step);
    return reply && exchange_read_hello(tool, reply);
}

static bool measure(void *context, enum operation operation, size_t size)
{
    struct run *run = context;
    struct result result;

    run_note_step(run, operation, size);
    if (!workload_measure(&run->traffic, operation, size, &result))
        return false;
    report_result(&run->traffic.tool->report, &result);
    return true;
}

static void judge_run(struct verdict *verdict, struct run *run)
{
    struct finding *fault = &run->fault;

    if (run->warning.cause)
        verdict_add(verdict, STATUS_DEGRADED, &run->warning);
    if (fault->cause) {
        verdict_add(verdict, fault->cause == CAUSE_OVER_LIMIT ? STATUS_MISUSE : STATUS_FAILED,
                    fault);
    } else if (run->migrations || run->repairs) {
        struct finding finding = {.cause = CAUSE_UNSTABLE_PATH, .step = "running over all rails"};

        finding_note(&finding, SIDE_CLIENT, "migrations: %" PRIu64 ", repairs: %" PRIu64 "; %s",
                     run->migrations, run->repairs, fault->saw[SIDE_CLIENT]);
        finding_note(&finding, SIDE_SERVER, "%s", fault->saw[SIDE_SERVER]);
        verdict_add(verdict, STATUS_DEGRADED, &finding);
    }
}

static void test_fabric(struct tool *tool)
{
    const struct options *options = &tool->options;
    uint32_t bad[SIDE_COUNT];
    struct run run;

    report_weak_ports(&tool->report, &tool->hosts[SIDE_CLIENT]);
    /* With --local, the server's ports are the client's. */
    if (options->mode != MODE_LOCAL)
        report_weak_ports(&tool->report, &tool->hosts[SIDE_SERVER]);
    host_judge(&tool->hosts[SIDE_SERVER], SIDE_SERVER, &tool->verdict);
    /* From here on, the transport's notices go into the findings and are not printed. */
    tool->shows_notices = false;
    if (tool->verdict.status >= STATUS_FAILED || !probe_rails(tool, bad))
        return;

    uint32_t rails[] = {~bad[SIDE_CLIENT], ~bad[SIDE_SERVER]};
    if (run_begin(&run, tool, rails, options->largest, options->soak, "over all rails")) {
        if (options->soak)
            soak_run(&run);
        else
            workload_each(options, measure, &run);
    }
    /* Wrong data must be reported even if the server has been lost as well. */
    if (run_end(&run) || run.fault.cause == CAUSE_WRONG_DATA)
        judge_run(&tool->verdict, &run);
}

void client_run(struct tool *tool)
{
    struct control_msg msg;

    if (!tool_survey(tool))
        return;
    host_judge(&tool->hosts[SIDE_CLIENT], SIDE_CLIENT, &tool->verdict);
    /* Connect even if none of our ports works, so that the server gets a verdict and exits. */
    if (connect_to_server(tool))
        test_fabric(tool);
    control_msg_start(&msg, CONTROL_MSG_VERDICT);
    control_msg_verdict(&msg, &tool->verdict);
    side_channel_send(&tool->channel, &msg);
    exchange_disconnect(tool);
}
