/*
 * Framed messages over TCP, on a libevent base. No function blocks. Call them only on the thread
 * that runs the base, in a process that ignores SIGPIPE. A callback may free any stream or
 * listener.
 */
#ifndef COMMON_TCP_STREAM_H
#define COMMON_TCP_STREAM_H

#include <netdb.h>
#include <stdint.h>

#include "common/tcp_stream_frame.h"

struct event_base;
struct tcp_stream;
struct tcp_stream_listener;

/* A peer that leaves this much unread is not keeping up. */
enum { TCP_STREAM_MAX_QUEUED = 64 * TCP_STREAM_MAX_BODY };

struct tcp_stream_owner {
    /* Called for each whole message. The body is valid until the callback returns. */
    void (*on_message)(void *argument, struct tcp_stream *stream,
                       const struct tcp_stream_message *message);
    /*
     * Called when tcp_stream_done has written everything. NULL makes the stream one-shot: it closes
     * then.
     */
    void (*on_return)(void *argument, struct tcp_stream *stream);
    /* The stream has ended, and is freed after the callback. `error` is 0 for an orderly end. */
    void (*on_close)(void *argument, struct tcp_stream *stream, int error);
    void *argument;
    uint64_t timeout; /* microseconds without a whole message before ETIMEDOUT; 0 for no limit */
};

/*
 * Messages may be sent before the connection is made. If the peer refuses, on_close is called.
 * Returns NULL with errno set.
 */
struct tcp_stream *tcp_stream_connect(struct event_base *base, const struct addrinfo *address,
                                      const struct tcp_stream_owner *owner);

/*
 * Each accepted stream starts with `owner`. Freeing the listener frees the streams that nobody has
 * adopted. The IPv6 wildcard accepts IPv4 too. Returns NULL with errno set.
 */
struct tcp_stream_listener *tcp_stream_listen(struct event_base *base,
                                              const struct addrinfo *address,
                                              const struct tcp_stream_owner *owner);
uint16_t tcp_stream_listener_port(const struct tcp_stream_listener *listener);
void tcp_stream_listener_free(struct tcp_stream_listener *listener);

/* Gives the stream a new owner, which must free the stream unless on_close is called. */
void tcp_stream_adopt(struct tcp_stream *stream, const struct tcp_stream_owner *owner);
/* Returns 0, EMSGSIZE, ENOBUFS (TCP_STREAM_MAX_QUEUED) or ENOMEM. */
int tcp_stream_send(struct tcp_stream *stream, uint16_t type, const void *body, size_t length);
/* Once all is written, a persistent stream returns to its owner and a one-shot stream closes. */
void tcp_stream_done(struct tcp_stream *stream);
/* Closes the stream at once, with no callback. */
void tcp_stream_free(struct tcp_stream *stream);

/* The peer's numeric address. */
const char *tcp_stream_peer(const struct tcp_stream *stream);
/* Explains an error that on_close was given. */
const char *tcp_stream_strerror(int error);

#endif
