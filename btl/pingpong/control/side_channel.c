#include "btl/pingpong/control/side_channel.h"

#include <errno.h>

#include "common/assert.h"

static void end(struct side_channel *channel, int error)
{
    tcp_stream_free(channel->stream);
    channel->stream = NULL;
    channel->error = error;
}

static void on_message(void *argument, UNUSED struct tcp_stream *stream,
                       const struct tcp_stream_message *message)
{
    struct side_channel *channel = argument;

    if (message->type == CONTROL_MSG_HEARTBEAT) {
        if (message->length)
            control_msg_load(&channel->extension, message);
        return;
    }
    /* A client's turn can come before the client has read that it must wait. */
    if (channel->has_message && channel->msg.type != CONTROL_MSG_BUSY) {
        end(channel, EPROTO);
        return;
    }
    control_msg_load(&channel->msg, message);
    channel->has_message = true;
}

static void on_return(void *argument, UNUSED struct tcp_stream *stream)
{
    ((struct side_channel *)argument)->flushed = true;
}

static void on_close(void *argument, UNUSED struct tcp_stream *stream, int error)
{
    end(argument, error);
}

static void on_heartbeat(void *argument)
{
    struct side_channel *channel = argument;

    if (!channel->stream)
        return;
    tcp_stream_send(channel->stream, CONTROL_MSG_HEARTBEAT, NULL, 0);
    async_timer_start(channel->base, channel->heartbeat, SECOND);
}

struct tcp_stream_owner side_channel_owner(struct side_channel *channel, uint64_t timeout)
{
    return (struct tcp_stream_owner){on_message, on_return, on_close, channel, timeout};
}

bool side_channel_init(struct side_channel *channel, struct async_base *base,
                       struct tcp_stream *stream)
{
    *channel = (struct side_channel){.base = base, .stream = stream, .error = errno};
    if (!stream)
        return false;
    channel->heartbeat = async_timer_add(base, on_heartbeat, channel);
    if (!channel->heartbeat)
        end(channel, ENOMEM);
    async_timer_start(base, channel->heartbeat, SECOND);
    return channel->stream;
}

void side_channel_fini(struct side_channel *channel)
{
    if (channel->stream)
        end(channel, 0);
    if (channel->heartbeat)
        async_remove(channel->base, channel->heartbeat, false);
    channel->heartbeat = 0;
    channel->has_message = false;
}

void side_channel_set_timeout(struct side_channel *channel, uint64_t timeout)
{
    struct tcp_stream_owner owner = side_channel_owner(channel, timeout);

    if (channel->stream)
        tcp_stream_adopt(channel->stream, &owner);
}

void side_channel_send(struct side_channel *channel, const struct control_msg *msg)
{
    ASSERT(!codec_is_decoding(&msg->codec));
    if (!channel->stream)
        return;
    channel->flushed = false;

    int error = msg->codec.failed
                    ? EMSGSIZE
                    : tcp_stream_send(channel->stream, msg->type, msg->bytes, msg->codec.at);
    if (error)
        end(channel, error);
    else
        tcp_stream_done(channel->stream);
}

struct control_msg *side_channel_take(struct side_channel *channel)
{
    if (!channel->has_message)
        return NULL;
    channel->has_message = false;
    return &channel->msg;
}

void side_channel_judge(const struct side_channel *channel, const char *step, enum side side,
                        struct verdict *verdict)
{
    bool nonsense = channel->error == EPROTO || channel->error == EMSGSIZE;

    ASSERT(!channel->stream);
    verdict_fail(verdict, nonsense ? CAUSE_BAD_PEER : CAUSE_PEER_LOST, step, side,
                 "lost the %s: %s", side_name(!side), tcp_stream_strerror(channel->error));
}
