/*
 * The TCP connection between the two ends. It carries one control message at a time, and
 * heartbeats.
 */
#ifndef BTL_PINGPONG_CONTROL_SIDE_CHANNEL_H
#define BTL_PINGPONG_CONTROL_SIDE_CHANNEL_H

#include "async/base.h"
#include "btl/pingpong/control/control_msg.h"
#include "common/tcp_stream.h"

struct side_channel {
    struct async_base *base;
    struct tcp_stream *stream; /* NULL once the connection has ended */
    int error;                 /* why the connection ended */
    async_id heartbeat;
    bool flushed; /* every message has been written to the socket */
    bool has_message;
    struct control_msg msg;
    struct control_msg extension; /* the last HEARTBEAT with a body; reads as zeros without one */
};

/*
 * The callbacks with which to connect or adopt the side channel's stream. `timeout` is in
 * microseconds.
 */
struct tcp_stream_owner side_channel_owner(struct side_channel *channel, uint64_t timeout);
/* Takes ownership of the stream. Returns false if the stream is NULL, or if memory ran out. */
bool side_channel_init(struct side_channel *channel, struct async_base *base,
                       struct tcp_stream *stream);
void side_channel_fini(struct side_channel *channel);

void side_channel_set_timeout(struct side_channel *channel, uint64_t timeout);
void side_channel_send(struct side_channel *channel, const struct control_msg *msg);
/* Returns the message that has arrived, or NULL. The message is valid until the base next runs. */
struct control_msg *side_channel_take(struct side_channel *channel);
/* Adds to the verdict why the connection has ended. */
void side_channel_judge(const struct side_channel *channel, const char *step, enum side side,
                        struct verdict *verdict);

#endif
