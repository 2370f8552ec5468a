#include "btl/pingpong/control/side_channel.h"

#include <errno.h>

static void end(struct side_channel *channel, int error)
{
    stream_free(channel->stream);
    channel->stream = NULL;
    channel->error = error;
}

static void on_message(void *argument, UNUSED struct stream *stream,
                       const struct stream_message *message)
{
    struct side_channel *channel = argument;

    if (message->type == PARCEL_HEARTBEAT)
        return;
    if (channel->has_parcel) {
        end(channel, EPROTO);
        return;
    }
    parcel_load(&channel->parcel, message);
    channel->has_parcel = true;
}

static void on_return(void *argument, UNUSED struct stream *stream)
{
    ((struct side_channel *)argument)->flushed = true;
}

static void on_close(void *argument, UNUSED struct stream *stream, int error)
{
    end(argument, error);
}

static void on_heartbeat(void *argument)
{
    struct side_channel *channel = argument;

    if (!channel->stream)
        return;
    stream_send(channel->stream, PARCEL_HEARTBEAT, NULL, 0);
    async_timer_start(channel->base, channel->heartbeat, SECOND);
}

struct stream_owner side_channel_owner(struct side_channel *channel, uint64_t patience)
{
    return (struct stream_owner){on_message, on_return, on_close, channel, patience};
}

bool side_channel_init(struct side_channel *channel, struct async_base *base, struct stream *stream)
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
}

void side_channel_set_patience(struct side_channel *channel, uint64_t patience)
{
    struct stream_owner owner = side_channel_owner(channel, patience);

    if (channel->stream)
        stream_adopt(channel->stream, &owner);
}

void side_channel_send(struct side_channel *channel, const struct parcel *parcel)
{
    if (!channel->stream)
        return;
    channel->flushed = false;

    int error = parcel->broken
                    ? EMSGSIZE
                    : stream_send(channel->stream, parcel->type, parcel->bytes, parcel->length);
    if (error)
        end(channel, error);
    else
        stream_done(channel->stream);
}

struct parcel *side_channel_take(struct side_channel *channel)
{
    if (!channel->has_parcel)
        return NULL;
    channel->has_parcel = false;
    return &channel->parcel;
}

void side_channel_judge(const struct side_channel *channel, const char *step, enum side side,
                        struct verdict *verdict)
{
    bool nonsense = channel->error == EPROTO || channel->error == EMSGSIZE;

    verdict_fail(verdict, nonsense ? CAUSE_BAD_PEER : CAUSE_PEER_LOST, step, side,
                 "lost the %s: %s", side_name(!side), stream_strerror(channel->error));
}
