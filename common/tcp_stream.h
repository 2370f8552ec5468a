/*
 * Framed messages over TCP, on a libevent base. Nothing here blocks. Use it only on the thread that
 * runs the base, in a process that ignores SIGPIPE. A callback may free any stream or listener.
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
    /* For each whole message. The body lasts until this returns. */
    void (*on_message)(void *argument, struct tcp_stream *stream,
                       const struct tcp_stream_message *message);
    /* Makes the stream persistent: tcp_stream_done hands it back through this. NULL for one-shot.
     */
    void (*on_return)(void *argument, struct tcp_stream *stream);
    /* The stream has ended, and is freed when this returns. `error` is 0 for an orderly end. */
    void (*on_close)(void *argument, struct tcp_stream *stream, int error);
    void *argument;
    uint64_t timeout; /* microseconds without a whole message before ETIMEDOUT; 0 for no limit */
};

/* Messages may be sent at once; a refusal comes through on_close. Returns NULL with errno set. */
struct tcp_stream *tcp_stream_connect(struct event_base *base, const struct addrinfo *address,
                                      const struct tcp_stream_owner *owner);

/*
 * Each accepted stream starts with `owner`, and is reaped with the listener unless it ends first or
 * is adopted. The IPv6 wildcard takes IPv4 too. Returns NULL with errno set.
 */
struct tcp_stream_listener *tcp_stream_listen(struct event_base *base,
                                              const struct addrinfo *address,
                                              const struct tcp_stream_owner *owner);
uint16_t tcp_stream_listener_port(const struct tcp_stream_listener *listener);
void tcp_stream_listener_free(struct tcp_stream_listener *listener);

/* Gives the stream a new owner, which must see it closed or free it. */
void tcp_stream_adopt(struct tcp_stream *stream, const struct tcp_stream_owner *owner);
/* Returns 0, EMSGSIZE, ENOBUFS (TCP_STREAM_MAX_QUEUED) or ENOMEM. */
int tcp_stream_send(struct tcp_stream *stream, uint16_t type, const void *body, size_t length);
/* Once all is written, a persistent stream returns to its owner and a one-shot stream closes. */
void tcp_stream_done(struct tcp_stream *stream);
/* Closes at once, with no callback. */
void tcp_stream_free(struct tcp_stream *stream);

/* The peer's numeric address. */
const char *tcp_stream_peer(const struct tcp_stream *stream);
/* Explains an error that on_close was given. */
const char *tcp_stream_strerror(int error);

#endif
