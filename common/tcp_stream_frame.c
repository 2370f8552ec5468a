#include "common/tcp_stream_frame.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/buffer.h>
#include <string.h>

#include "common/util.h"

struct frame_header {
    char magic[4];
    uint16_t type;
    uint16_t length;
};
_Static_assert(sizeof(struct frame_header) == TCP_STREAM_HEADER_SIZE, "the header has no padding");

static const char magic[4] = {'B', 'V', 'S', 'C'};

int tcp_stream_frame_write(struct evbuffer *output, const struct tcp_stream_message *message)
{
    struct frame_header header = {.type = htons(message->type), .length = htons(message->length)};

    if (message->length > TCP_STREAM_MAX_BODY)
        return EMSGSIZE;
    if (evbuffer_expand(output, sizeof(header) + message->length))
        return ENOMEM;
    memcpy(header.magic, magic, sizeof(magic));
    evbuffer_add(output, &header, sizeof(header));
    if (message->length)
        evbuffer_add(output, message->body, message->length);
    return 0;
}

int tcp_stream_frame_read(struct evbuffer *input, struct tcp_stream_message *message,
                          uint8_t body[TCP_STREAM_MAX_BODY])
{
    struct frame_header header = {0};
    size_t available = evbuffer_get_length(input);

    evbuffer_copyout(input, &header, sizeof(header));
    if (memcmp(header.magic, magic, MIN(available, sizeof(magic))) != 0)
        return EPROTO;
    if (available < sizeof(header))
        return EAGAIN;

    size_t length = ntohs(header.length);
    if (length > TCP_STREAM_MAX_BODY)
        return EMSGSIZE;
    if (available < sizeof(header) + length)
        return EAGAIN;

    evbuffer_drain(input, sizeof(header));
    evbuffer_remove(input, body, length);
    *message =
        (struct tcp_stream_message){.type = ntohs(header.type), .length = length, .body = body};
    return 0;
}
