#include "common/tcp_stream.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/assert.h"
#include "common/util.h"

/* Beyond this many streams that nobody has adopted, a listener drops its oldest. */
enum { MAX_UNADOPTED = 64 };

struct tcp_stream {
    struct tcp_stream_owner owner;
    struct bufferevent *socket;
    struct event *deadline;
    struct tcp_stream_listener *listener; /* NULL once the stream is adopted */
    TAILQ_ENTRY(tcp_stream) link;
    bool done, in_callback, freed;
    char peer[NI_MAXHOST];
};

struct tcp_stream_listener {
    struct evconnlistener *socket;
    struct tcp_stream_owner owner;
    TAILQ_HEAD(, tcp_stream) streams;
    size_t stream_count;
};

static void leave_listener(struct tcp_stream *stream)
{
    if (!stream->listener)
        return;
    TAILQ_REMOVE(&stream->listener->streams, stream, link);
    stream->listener->stream_count--;
    stream->listener = NULL;
}

void tcp_stream_free(struct tcp_stream *stream)
{
    leave_listener(stream);
    stream->freed = true;
    if (stream->in_callback)
        return;

    /* Left to libevent, the descriptor would stay open until the base next runs. */
    int fd = bufferevent_getfd(stream->socket);
    bufferevent_setfd(stream->socket, -1);
    bufferevent_free(stream->socket);
    close(fd);
    if (stream->deadline)
        event_free(stream->deadline);
    free(stream);
}

static void end(struct tcp_stream *stream, int error)
{
    stream->in_callback = true;
    stream->owner.on_close(stream->owner.argument, stream, error);
    stream->in_callback = false;
    tcp_stream_free(stream);
}

/* Only a whole message renews the deadline, so a peer cannot stay by trickling bytes. */
static void renew_deadline(struct tcp_stream *stream)
{
    uint64_t timeout = stream->owner.timeout;

    if (timeout)
        evtimer_add(stream->deadline, (&(struct timeval){timeout / SECOND, timeout % SECOND}));
    else
        evtimer_del(stream->deadline);
}

static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    end(argument, ETIMEDOUT);
}

static void on_readable(struct bufferevent *socket, void *argument)
{
    struct tcp_stream *stream = argument;
    struct tcp_stream_message message;
    uint8_t body[TCP_STREAM_MAX_BODY];
    int error = 0;

    stream->in_callback = true;
    while (!stream->freed &&
           !(error = tcp_stream_frame_read(bufferevent_get_input(socket), &message, body))) {
        /* A one-shot stream that is done only waits for its last bytes to leave. */
        if (stream->done && !stream->owner.on_return)
            continue;
        renew_deadline(stream);
        stream->owner.on_message(stream->owner.argument, stream, &message);
    }
    stream->in_callback = false;

    if (stream->freed)
        tcp_stream_free(stream);
    else if (error != EAGAIN)
        end(stream, error);
}

static void on_written(struct bufferevent *socket, void *argument)
{
    struct tcp_stream *stream = argument;

    if (!stream->done || evbuffer_get_length(bufferevent_get_output(socket)))
        return;
    stream->done = false;
    if (stream->owner.on_return)
        stream->owner.on_return(stream->owner.argument, stream);
    else
        end(stream, 0);
}

static void on_socket_event(struct bufferevent *socket, short what, void *argument)
{
    if (what & BEV_EVENT_CONNECTED)
        bufferevent_enable(socket, EV_READ);
    else if (what & BEV_EVENT_ERROR)
        end(argument, errno ? errno : EIO);
    else if (what & BEV_EVENT_EOF)
        end(argument, evbuffer_get_length(bufferevent_get_input(socket)) ? EBADMSG : 0);
}

static void name_peer(struct tcp_stream *stream, const struct sockaddr *address, socklen_t length)
{
    static const char mapped[] = "::ffff:";
    char *name = stream->peer;

    getnameinfo(address, length, name, sizeof(stream->peer), NULL, 0, NI_NUMERICHOST);
    if (strncmp(name, mapped, strlen(mapped)) == 0 && strchr(name, '.'))
        memmove(name, name + strlen(mapped), strlen(name) - strlen(mapped) + 1);
}

/* Takes ownership of the descriptor, and closes it on failure. */
static struct tcp_stream *create(struct event_base *base, int fd,
                                 const struct tcp_stream_owner *owner)
{
    struct tcp_stream *stream = calloc(1, sizeof(*stream));

    if (!stream || !(stream->socket = bufferevent_socket_new(base, fd, 0))) {
        close(fd);
        free(stream);
        errno = ENOMEM;
        return NULL;
    }
    stream->deadline = evtimer_new(base, on_deadline, stream);
    bufferevent_setcb(stream->socket, on_readable, on_written, on_socket_event, stream);
    if (!stream->deadline) {
        tcp_stream_free(stream);
        errno = ENOMEM;
        return NULL;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    tcp_stream_adopt(stream, owner);
    return stream;
}

static int open_socket(const struct addrinfo *address)
{
    return socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static void close_keeping_errno(int fd)
{
    int error = errno;

    close(fd);
    errno = error;
}

struct tcp_stream *tcp_stream_connect(struct event_base *base, const struct addrinfo *address,
                                      const struct tcp_stream_owner *owner)
{
    int fd = open_socket(address);

    if (fd < 0)
        return NULL;
    if (connect(fd, address->ai_addr, address->ai_addrlen) && errno != EINPROGRESS) {
        close_keeping_errno(fd);
        return NULL;
    }
    struct tcp_stream *stream = create(base, fd, owner);
    if (!stream)
        return NULL;
    name_peer(stream, address->ai_addr, address->ai_addrlen);
    /* Reading starts once connected: libevent's read would swallow the errno of a refusal. */
    bufferevent_socket_connect(stream->socket, NULL, 0);
    return stream;
}

static void on_accept(struct evconnlistener *socket, evutil_socket_t fd, struct sockaddr *address,
                      int length, void *argument)
{
    struct tcp_stream_listener *listener = argument;
    struct tcp_stream *stream = create(evconnlistener_get_base(socket), fd, &listener->owner);

    if (!stream)
        return;
    name_peer(stream, address, length);
    bufferevent_enable(stream->socket, EV_READ);
    stream->listener = listener;
    TAILQ_INSERT_TAIL(&listener->streams, stream, link);
    if (++listener->stream_count > MAX_UNADOPTED)
        end(TAILQ_FIRST(&listener->streams), EUSERS);
}

struct tcp_stream_listener *tcp_stream_listen(struct event_base *base,
                                              const struct addrinfo *address,
                                              const struct tcp_stream_owner *owner)
{
    struct tcp_stream_listener *listener = NULL;
    int fd = open_socket(address);

    if (fd < 0)
        return NULL;
    evutil_make_listen_socket_reuseable(fd);
    if (address->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen))
        goto close_socket;
    listener = calloc(1, sizeof(*listener));
    if (!listener)
        goto close_socket;
    listener->owner = *owner;
    TAILQ_INIT(&listener->streams);
    listener->socket = evconnlistener_new(base, on_accept, listener,
                                          LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, -1, fd);
    if (listener->socket)
        return listener;

    free(listener);
close_socket:
    close_keeping_errno(fd);
    return NULL;
}

uint16_t tcp_stream_listener_port(const struct tcp_stream_listener *listener)
{
    struct sockaddr_in6 address = {0}; /* IPv4 keeps its port in the same place */

    getsockname(evconnlistener_get_fd(listener->socket), (struct sockaddr *)&address,
                &(socklen_t){sizeof(address)});
    return ntohs(address.sin6_port);
}

void tcp_stream_listener_free(struct tcp_stream_listener *listener)
{
    struct tcp_stream *next;

    for (struct tcp_stream *stream = TAILQ_FIRST(&listener->streams); stream; stream = next) {
        next = TAILQ_NEXT(stream, link);
        tcp_stream_free(stream);
    }
    evconnlistener_free(listener->socket);
    free(listener);
}

void tcp_stream_adopt(struct tcp_stream *stream, const struct tcp_stream_owner *owner)
{
    ASSERT(owner->on_message && owner->on_close);
    leave_listener(stream);
    stream->owner = *owner;
    renew_deadline(stream);
}

int tcp_stream_send(struct tcp_stream *stream, uint16_t type, const void *body, size_t length)
{
    struct evbuffer *output = bufferevent_get_output(stream->socket);

    if (evbuffer_get_length(output) >= TCP_STREAM_MAX_QUEUED)
        return ENOBUFS;
    return tcp_stream_frame_write(output, &(struct tcp_stream_message){type, length, body});
}

void tcp_stream_done(struct tcp_stream *stream)
{
    stream->done = true;
    bufferevent_trigger(stream->socket, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

const char *tcp_stream_peer(const struct tcp_stream *stream)
{
    return stream->peer;
}

const char *tcp_stream_strerror(int error)
{
    switch (error) {
    case 0:
        return "it closed the connection";
    case EPROTO:
        return "it speaks another protocol";
    case EMSGSIZE:
        return "it sent an oversized frame";
    case EBADMSG:
        return "it closed the connection in the middle of a frame";
    case ETIMEDOUT:
        return "it was silent for too long";
    case EUSERS:
        return "too many connections are waiting";
    default:
        return strerror(error);
    }
}
