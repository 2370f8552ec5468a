/* The clients that have sent HELLO to a server, and wait to be served in order of arrival. */
#ifndef BTL_PINGPONG_CONTROL_CLIENT_QUEUE_H
#define BTL_PINGPONG_CONTROL_CLIENT_QUEUE_H

#include "btl/pingpong/control/side_channel.h"

/* Each client takes a descriptor, of which a process usually has 1024. */
enum { CLIENT_QUEUE_CAPACITY = 256 };

struct client_queue {
    struct async_base *base;
    uint64_t timeout; /* of each client's side channel */
    unsigned count;
    struct side_channel *clients[CLIENT_QUEUE_CAPACITY];
};

/* Drops the clients that have disconnected, and returns how many are left. */
unsigned client_queue_length(struct client_queue *queue);
/*
 * Adopts the stream, and keeps its HELLO. Returns the client's side channel, or NULL after freeing
 * the stream if memory ran out. The queue must not be full.
 */
struct side_channel *client_queue_add(struct client_queue *queue, struct tcp_stream *stream,
                                      const struct tcp_stream_message *hello);
/* Moves the first client to `channel`, with its HELLO unread. Returns false if none is waiting. */
bool client_queue_take(struct client_queue *queue, struct side_channel *channel);
void client_queue_clear(struct client_queue *queue);

#endif
