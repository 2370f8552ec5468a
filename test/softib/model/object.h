/* What all verbs objects share, and the table that finds them by adapter and number. */
#ifndef SOFTIB_MODEL_OBJECT_H
#define SOFTIB_MODEL_OBJECT_H

#include "arena.h"

/* Each kind depends only on later ones, so this is an order in which to destroy them. */
enum object_kind {
    OBJECT_HOLD, /* on an XRC receive QP */
    OBJECT_QP,
    OBJECT_AH,
    OBJECT_SRQ,
    OBJECT_MR,
    OBJECT_CQ,
    OBJECT_UAR, /* a ConnectX's page of doorbells */
    OBJECT_CHANNEL,
    OBJECT_XRCD,
    OBJECT_PD,
    OBJECT_CONTEXT,
    OBJECT_KINDS,
};

enum { OBJECT_BUCKETS = 4096, NUMBER_MASK = 0xffffff };

struct object {
    struct block block;
    enum object_kind kind;
    int adapter;
    uint32_t number;            /* 24 bits, unique for its kind and adapter, except among holds */
    ref_t process, context, pd; /* all 0 for an XRC receive QP */
    uint32_t users;             /* objects that must be destroyed first */
    uint32_t queued_events, unacknowledged_events;
    pthread_t event_reader; /* the thread that fetched the last event */
    void *handle;           /* the owner's ibv_* structure */
};

struct process;

void *context_new(struct process *process, int adapter, void *handle);
/* `parent` is the context, or the PD for an object that has one. */
void *object_new(enum object_kind kind, size_t size, struct object *parent, void *handle);
void *object_new_numbered(enum object_kind kind, size_t size, struct object *parent, void *handle,
                          uint32_t number);
/* Destroying a context destroys all that is left in it. */
void object_destroy(struct object *object);
/* Destroys all that a dead process owned. */
void process_destroy(struct process *process);

void *object_find(enum object_kind kind, int adapter, uint32_t number);
/* The next object with the same kind, adapter and number. */
void *object_find_next(const struct object *object);
bool object_has_existed(enum object_kind kind, int adapter, uint32_t number);
void *object_first(enum object_kind kind);
void *object_next(const void *object);

#endif
