#include "btl/pingpong/control/exchange.h"

#include <string.h>

struct control_msg *exchange_await(struct tool *tool, const char *step)
{
    /*
     * Heartbeats renew the stream's own timeout, so a peer that sends nothing else needs this
     * limit.
     */
    uint64_t deadline = async_now(&tool->base) + 2 * tool_side_channel_timeout(tool);
    struct side_channel *channel = &tool->channel;

    while (!channel->has_message && channel->stream && !tool_is_interrupted() &&
           async_now(&tool->base) < deadline)
        tool_poll_and_sleep(tool);
    if (channel->has_message)
        return side_channel_take(channel);

    if (tool_is_interrupted())
        verdict_fail(&tool->verdict, CAUSE_INTERRUPTED, step, tool->side, "a signal");
    else if (!channel->stream)
        side_channel_judge(channel, step, tool->side, &tool->verdict);
    else
        verdict_fail(&tool->verdict, CAUSE_BAD_PEER, step, tool->side,
                     "the %s sends only heartbeats", side_name(!tool->side));
    side_channel_fini(channel);
    return NULL;
}

bool exchange_check(struct tool *tool, const struct control_msg *msg, enum control_msg_type type,
                    const char *step)
{
    if (msg->type == type && codec_is_complete(&msg->codec))
        return true;
    verdict_fail(&tool->verdict, CAUSE_BAD_PEER, step, tool->side,
                 "the %s sent a message that is %s (type %u, %zu bytes)", side_name(!tool->side),
                 msg->type == type ? "malformed" : "out of place", msg->type, msg->codec.size);
    side_channel_fini(&tool->channel);
    return false;
}

void exchange_send_hello(struct tool *tool)
{
    struct control_msg msg;

    if (tool->side == SIDE_SERVER) {
        control_msg_start(&msg, CONTROL_MSG_HEARTBEAT);
        control_msg_port_rates(&msg, &tool->hosts[SIDE_SERVER]);
        side_channel_send(&tool->channel, &msg);
    }
    control_msg_start(&msg, CONTROL_MSG_HELLO);
    control_msg_versions(&msg, &OUR_VERSIONS);
    control_msg_host(&msg, &tool->hosts[tool->side]);
    side_channel_send(&tool->channel, &msg);
}

bool exchange_read_hello(struct tool *tool, struct control_msg *msg)
{
    static const char step[] = "exchanging greetings";
    struct versions versions[SIDE_COUNT] = {OUR_VERSIONS, OUR_VERSIONS};

    control_msg_versions(msg, &versions[!tool->side]);
    if (msg->type == CONTROL_MSG_HELLO && !msg->codec.failed &&
        memcmp(&versions[0], &versions[1], sizeof *versions) != 0) {
        struct finding finding = {.cause = CAUSE_WIRE_VERSION};

        memcpy(finding.step, step, sizeof step);
        for (enum side side = 0; side < SIDE_COUNT; side++)
            finding_note(&finding, side, "the %s has wire version %u and side channel version %u",
                         side_name(side), versions[side].wire, versions[side].side_channel);
        verdict_add(&tool->verdict, STATUS_FAILED, &finding);
        exchange_disconnect(tool);
        return false;
    }
    control_msg_host(msg, &tool->hosts[!tool->side]);
    if (!exchange_check(tool, msg, CONTROL_MSG_HELLO, step))
        return false;
    control_msg_port_rates(&tool->channel.extension, &tool->hosts[!tool->side]);
    report_hosts(&tool->report, tool->hosts[SIDE_CLIENT].name, tool->hosts[SIDE_SERVER].name);
    return true;
}

void exchange_disconnect(struct tool *tool)
{
    uint64_t deadline = async_now(&tool->base) + SECOND;

    while (tool->channel.stream && !tool->channel.flushed && async_now(&tool->base) < deadline)
        tool_poll_and_sleep(tool);
    side_channel_fini(&tool->channel);
}
