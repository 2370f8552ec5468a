/* The side channel between the two ends: one request or reply at a time, and heartbeats. */
#ifndef BTL_PINGPONG_CONTROL_SIDE_CHANNEL_H
#define BTL_PINGPONG_CONTROL_SIDE_CHANNEL_H

#include "async/base.h"
#include "btl/pingpong/control/control_msg.h"
#include "common/tcp_stream.h"

struct side_channel {
    struct async_base *base;
    struct tcp_stream *stream; /* NULL once it has ended */
    int error;                 /* why it ended */
    async_id heartbeat;
    bool flushed; /* all that side_channel_send was given has left */
    bool has_message;
    struct control_msg msg;
};

/* The owner to connect or adopt a stream with; `patience` is in microseconds. */
struct tcp_stream_owner side_channel_owner(struct side_channel *channel, uint64_t timeout);
/* Takes the stream. Returns false if it is NULL, or if memory ran out. */
bool side_channel_init(struct side_channel *channel, struct async_base *base,
                       struct tcp_stream *stream);
void side_channel_fini(struct side_channel *channel);

void side_channel_set_timeout(struct side_channel *channel, uint64_t timeout);
void side_channel_send(struct side_channel *channel, const struct control_msg *msg);
/* Returns the parcel that has arrived, or NULL. It lasts until the base next runs. */
struct control_msg *side_channel_take(struct side_channel *channel);
/* Tells why the channel ended. */
void side_channel_judge(const struct side_channel *channel, const char *step, enum side side,
                        struct verdict *verdict);

#endif
