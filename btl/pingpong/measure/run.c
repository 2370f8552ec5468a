#include "btl/pingpong/measure/run.h"

#include <string.h>

#include "btl/pingpong/base/text.h"
#include "btl/pingpong/control/exchange.h"

/* In bytes per microsecond. The timeout allows for the server's filling or checking its buffer. */
enum { SLOWEST_CHECK = 100 };

static void note_step(struct run *run, const char *action)
{
    run->fault.step[0] = '\0';
    text_append(run->fault.step, sizeof run->fault.step, "%s %s", action, run->route);
}

void run_note_step(struct run *run, enum operation operation, size_t size)
{
    static const char *const verbs[] = {"sending", "putting", "getting", "adding atomically to"};
    char action[64] = "";

    text_append(action, sizeof action, "%s %s", verbs[operation], bytes_word(size).text);
    note_step(run, action);
}

/* A stall is often only the symptom of a fault at the other end, so any other cause replaces it. */
static void take_status(struct finding *finding, enum side side, const struct status_report *status)
{
    finding_note(finding, side, "%s", status->text);
    if (status->cause && (!finding->cause || finding->cause == CAUSE_DEAD_PATH))
        finding->cause = status->cause;
}

static bool open_server(struct run *run, struct open_request *request)
{
    struct traffic *traffic = &run->traffic;
    struct tool *tool = traffic->tool;
    struct status_report fault = {0}, warning = {0};
    struct peer_info peer_info;
    struct control_msg msg, *reply;

    traffic_peer_info(traffic, &peer_info);
    control_msg_start(&msg, CONTROL_MSG_OPEN);
    control_msg_open_request(&msg, request);
    control_msg_peer_info(&msg, &peer_info);
    side_channel_send(&tool->channel, &msg);

    if (!(reply = exchange_await(tool, run->fault.step)))
        return false;
    control_msg_status_report(reply, &fault);
    control_msg_status_report(reply, &warning);
    control_msg_peer_info(reply, &peer_info);
    if (!exchange_check(tool, reply, CONTROL_MSG_OPENED, run->fault.step))
        return false;
    take_status(&run->fault, SIDE_SERVER, &fault);
    take_status(&run->warning, SIDE_SERVER, &warning);
    run->server_is_open = !fault.cause;
    return run->server_is_open && traffic_add_peer(traffic, &peer_info);
}

bool run_begin(struct run *run, struct tool *tool, const uint32_t rails[SIDE_COUNT], uint64_t size,
               bool is_soak, const char *route)
{
    struct open_request request = {rails[SIDE_CLIENT], size, is_soak};
    struct traffic *traffic = &run->traffic;

    memset(run, 0, sizeof *run);
    text_append(run->route, sizeof run->route, "%s", route);
    note_step(run, "preparing to connect");
    memcpy(run->warning.step, run->fault.step, sizeof run->warning.step);
    if (!traffic_open(traffic, tool, &request))
        return false;
    take_status(&run->warning, SIDE_CLIENT, &traffic->warning);

    request.rails = rails[SIDE_SERVER];
    if (!open_server(run, &request))
        return false;
    note_step(run, "connecting");
    traffic->timeout = tool->options.timeout * SECOND + size / SLOWEST_CHECK;
    endpoint_connect(traffic->endpoint, true);
    while (!stats_counter(traffic->transport, COUNTER_CONNECTIONS))
        if (!traffic_step(traffic))
            return false;
    return true;
}

static bool close_server(struct run *run)
{
    struct tool *tool = run->traffic.tool;
    struct status_report status = {0};
    struct control_msg msg, *reply;

    control_msg_start(&msg, CONTROL_MSG_CLOSE);
    side_channel_send(&tool->channel, &msg);
    if (!(reply = exchange_await(tool, run->fault.step)))
        return false;
    control_msg_status_report(reply, &status);
    if (!exchange_check(tool, reply, CONTROL_MSG_CLOSED, run->fault.step))
        return false;
    take_status(&run->fault, SIDE_SERVER, &status);
    return true;
}

bool run_end(struct run *run)
{
    struct traffic *traffic = &run->traffic;
    struct status_report status;

    traffic_status_report(traffic, &status);
    take_status(&run->fault, SIDE_CLIENT, &status);
    if (traffic->transport) {
        run->migrations = stats_counter(traffic->transport, COUNTER_MIGRATIONS);
        run->repairs = stats_counter(traffic->transport, COUNTER_REPAIRS);
    }
    traffic_close(traffic);
    if (run->server_is_open)
        return close_server(run);
    /* The server never opened. If no fault says why, the side channel failed and the test ends. */
    return run->fault.cause;
}
