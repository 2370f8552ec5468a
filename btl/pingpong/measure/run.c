#include "btl/pingpong/measure/run.h"

#include <string.h>

#include "btl/pingpong/base/text.h"

/* In bytes a microsecond: the other end is silent while it fills or checks its buffer. */
enum { SLOWEST_CHECK = 100 };

static void note_step(struct attempt *attempt, const char *action)
{
    attempt->fault.step[0] = '\0';
    text_append(attempt->fault.step, sizeof attempt->fault.step, "%s %s", action, attempt->route);
}

void attempt_note_step(struct attempt *attempt, enum operation operation, size_t size)
{
    static const char *const verbs[] = {"sending", "putting", "getting", "adding atomically to"};
    char action[64] = "";

    text_append(action, sizeof action, "%s %s", verbs[operation], bytes_word(size).text);
    note_step(attempt, action);
}

/* A stall at one end is often only the sign of what the other end knows. */
static void take_account(struct finding *finding, enum side side, const struct account *account)
{
    finding_note(finding, side, "%s", account->text);
    if (account->cause && (!finding->cause || finding->cause == CAUSE_DEAD_PATH))
        finding->cause = account->cause;
}

static bool open_server(struct attempt *attempt, struct request *request)
{
    struct traffic *traffic = &attempt->traffic;
    struct tool *tool = traffic->tool;
    struct account fault = {0}, caveat = {0};
    struct whereabouts whereabouts;
    struct parcel parcel, *reply;

    traffic_whereabouts(traffic, &whereabouts);
    parcel_start(&parcel, PARCEL_OPEN);
    parcel_request(&parcel, request);
    parcel_whereabouts(&parcel, &whereabouts);
    side_channel_send(&tool->channel, &parcel);

    if (!(reply = tool_await(tool, attempt->fault.step)))
        return false;
    parcel_account(reply, &fault);
    parcel_account(reply, &caveat);
    parcel_whereabouts(reply, &whereabouts);
    if (!tool_check(tool, reply, PARCEL_OPENED, attempt->fault.step))
        return false;
    take_account(&attempt->fault, SIDE_SERVER, &fault);
    take_account(&attempt->caveat, SIDE_SERVER, &caveat);
    attempt->server_is_open = !fault.cause;
    return attempt->server_is_open && traffic_meet(traffic, &whereabouts);
}

bool attempt_begin(struct attempt *attempt, struct tool *tool, const uint32_t rails[SIDE_COUNT],
                   uint64_t size, bool is_soak, const char *route)
{
    struct request request = {rails[SIDE_CLIENT], size, is_soak};
    struct traffic *traffic = &attempt->traffic;

    memset(attempt, 0, sizeof *attempt);
    text_append(attempt->route, sizeof attempt->route, "%s", route);
    note_step(attempt, "preparing to connect");
    memcpy(attempt->caveat.step, attempt->fault.step, sizeof attempt->caveat.step);
    if (!traffic_open(traffic, tool, &request))
        return false;
    take_account(&attempt->caveat, SIDE_CLIENT, &traffic->caveat);

    request.rails = rails[SIDE_SERVER];
    if (!open_server(attempt, &request))
        return false;
    note_step(attempt, "connecting");
    traffic->patience = tool->options.timeout * SECOND + size / SLOWEST_CHECK;
    endpoint_connect(traffic->endpoint, true);
    while (!stats_counter(traffic->transport, COUNTER_CONNECTIONS))
        if (!traffic_step(traffic))
            return false;
    return true;
}

static bool close_server(struct attempt *attempt)
{
    struct tool *tool = attempt->traffic.tool;
    struct account account = {0};
    struct parcel parcel, *reply;

    parcel_start(&parcel, PARCEL_CLOSE);
    side_channel_send(&tool->channel, &parcel);
    if (!(reply = tool_await(tool, attempt->fault.step)))
        return false;
    parcel_account(reply, &account);
    if (!tool_check(tool, reply, PARCEL_CLOSED, attempt->fault.step))
        return false;
    take_account(&attempt->fault, SIDE_SERVER, &account);
    return true;
}

bool attempt_end(struct attempt *attempt)
{
    struct traffic *traffic = &attempt->traffic;
    struct account account;

    traffic_account(traffic, &account);
    take_account(&attempt->fault, SIDE_CLIENT, &account);
    if (traffic->transport) {
        attempt->migrations = stats_counter(traffic->transport, COUNTER_MIGRATIONS);
        attempt->repairs = stats_counter(traffic->transport, COUNTER_REPAIRS);
    }
    traffic_close(traffic);
    if (attempt->server_is_open)
        return close_server(attempt);
    /* Without a fault of the traffic, it was the side channel that failed. */
    return attempt->fault.cause;
}
