/*
 * The frames of a stream. The header is the four bytes "BVSC", a 16-bit type and the body's
 * 16-bit length, both big-endian.
 */
#ifndef COMMON_TCP_STREAM_FRAME_H
#define COMMON_TCP_STREAM_FRAME_H

#include <stddef.h>
#include <stdint.h>

struct evbuffer;

enum { TCP_STREAM_HEADER_SIZE = 8, TCP_STREAM_MAX_BODY = 16384 };

struct tcp_stream_message {
    uint16_t type;
    size_t length;
    const void *body;
};

/* Appends a whole frame or nothing. Returns 0, EMSGSIZE or ENOMEM. */
int tcp_stream_frame_write(struct evbuffer *output, const struct tcp_stream_message *message);

/*
 * Removes the first frame from `input`, and copies its body into `body`. Returns 0, or EAGAIN while
 * the frame is incomplete. Returns EPROTO (not a frame) or EMSGSIZE as soon as the bytes so far
 * show either.
 */
int tcp_stream_frame_read(struct evbuffer *input, struct tcp_stream_message *message,
                          uint8_t body[TCP_STREAM_MAX_BODY]);

#endif
