/* Async events and completion events, and the descriptors that announce them. */
#ifndef SOFTIB_MODEL_EVENT_H
#define SOFTIB_MODEL_EVENT_H

#include "fabric.h"

/* A completion channel, or the start of a context. Its eventfd is readable while events wait. */
struct mailbox {
    struct object object;
    struct queue events;
    int fd;       /* in the owner */
    int relay_fd; /* the same eventfd in the supervisor, which signals for other processes */
    bool relayed, signalled;
};

struct context {
    struct mailbox mailbox;
    bool dead; /* its adapter was lost */
};

struct event {
    struct block block;
    enum ibv_event_type type;
    int port;
    ref_t subject; /* a QP, hold, CQ or SRQ, or else the context */
};

static inline struct context *context_of(const struct object *object)
{
    return at(object->context);
}

/* Raises an async event, which a fault may drop or delay. An XRC receive QP's goes to each hold. */
void event_raise(struct object *subject, enum ibv_event_type type);
/* `port` is 0 for an event of the whole adapter. */
void event_raise_on_adapter(int adapter, int port, enum ibv_event_type type);
/* Queues an async event, whatever the faults. */
void event_deliver(struct object *subject, enum ibv_event_type type, int port);
/* Events that nobody has fetched die with their subject. */
void events_forget(struct object *subject);

void mailbox_post(struct mailbox *mailbox, struct object *subject, enum ibv_event_type type,
                  int port);
bool mailbox_fetch(struct mailbox *mailbox, struct event *event);
void mailbox_signal(struct mailbox *mailbox);
void mailbox_forget(struct mailbox *mailbox, struct object *subject);
void mailbox_fini(struct mailbox *mailbox);

void descriptor_signal(int fd);

#endif
