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
struct stream;
struct stream_listener;

/* A peer that leaves this much unread is not keeping up. */
enum { STREAM_MAX_QUEUED = 64 * STREAM_MAX_BODY };

struct stream_owner {
    /* For each whole message. The body lasts until this returns. */
    void (*on_message)(void *argument, struct stream *stream, const struct stream_message *message);
    /* Makes the stream persistent: stream_done hands it back through this. NULL for one-shot. */
    void (*on_return)(void *argument, struct stream *stream);
    /* The stream has ended, and is freed when this returns. `error` is 0 for an orderly end. */
    void (*on_close)(void *argument, struct stream *stream, int error);
    void *argument;
    uint64_t patience; /* microseconds without a whole message before ETIMEDOUT; 0 for no limit */
};

/* Messages may be sent at once; a refusal comes through on_close. Returns NULL with errno set. */
struct stream *stream_connect(struct event_base *base, const struct addrinfo *address,
                              const struct stream_owner *owner);

/*
 * Each accepted stream starts with `owner`, and is reaped with the listener unless it ends first or
 * is adopted. The IPv6 wildcard takes IPv4 too. Returns NULL with errno set.
 */
struct stream_listener *stream_listen(struct event_base *base, const struct addrinfo *address,
                                      const struct stream_owner *owner);
uint16_t stream_listener_port(const struct stream_listener *listener);
void stream_listener_free(struct stream_listener *listener);

/* Gives the stream a new owner, which must see it closed or free it. */
void stream_adopt(struct stream *stream, const struct stream_owner *owner);
/* Returns 0, EMSGSIZE, ENOBUFS (STREAM_MAX_QUEUED) or ENOMEM. */
int stream_send(struct stream *stream, uint16_t type, const void *body, size_t length);
/* Once all is written, a persistent stream returns to its owner and a one-shot stream closes. */
void stream_done(struct stream *stream);
/* Closes at once, with no callback. */
void stream_free(struct stream *stream);

/* The peer's numeric address. */
const char *stream_peer(const struct stream *stream);
/* Explains an error that on_close was given. */
const char *stream_strerror(int error);

#endif
