#include "btl/pingpong/control/client_queue.h"

#include <stdlib.h>

#include "common/assert.h"

static void free_client(struct side_channel *client)
{
    side_channel_fini(client);
    free(client);
}

unsigned client_queue_length(struct client_queue *queue)
{
    unsigned left = 0;

    for (unsigned i = 0; i < queue->count; i++) {
        if (queue->clients[i]->stream)
            queue->clients[left++] = queue->clients[i];
        else
            free_client(queue->clients[i]);
    }
    return queue->count = left;
}

static bool adopt(const struct client_queue *queue, struct side_channel *channel,
                  struct tcp_stream *stream, const struct tcp_stream_message *hello)
{
    if (!side_channel_init(channel, queue->base, stream))
        return false;
    side_channel_set_timeout(channel, queue->timeout);
    control_msg_load(&channel->msg, hello);
    return channel->has_message = true;
}

struct side_channel *client_queue_add(struct client_queue *queue, struct tcp_stream *stream,
                                      const struct tcp_stream_message *hello)
{
    struct side_channel *client = malloc(sizeof *client);

    ASSERT(queue->count < CLIENT_QUEUE_CAPACITY);
    if (!client) {
        tcp_stream_free(stream);
        return NULL;
    }
    if (!adopt(queue, client, stream, hello)) {
        free_client(client);
        return NULL;
    }
    return queue->clients[queue->count++] = client;
}

bool client_queue_take(struct client_queue *queue, struct side_channel *channel)
{
    if (!client_queue_length(queue))
        return false;

    struct side_channel *first = queue->clients[0];
    const struct tcp_stream_message hello = {first->msg.type, first->msg.codec.size,
                                             first->msg.bytes};
    struct tcp_stream *stream = first->stream;

    /* Without its stream, the entry is dropped like that of a client that has disconnected. */
    first->stream = NULL;
    return adopt(queue, channel, stream, &hello);
}

void client_queue_clear(struct client_queue *queue)
{
    while (queue->count)
        free_client(queue->clients[--queue->count]);
}
