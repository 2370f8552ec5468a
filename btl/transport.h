/*
 * The transport: reliable messages and RDMA between named processes, over every usable port, with
 * faults repaired below the caller. See send.h, transfer.h, region.h and stats.h for the rest of
 * its interface.
 *
 * It is not locked: the caller lets in one thread at a time, except that the transport may be
 * entered again during `receive`, `fail` and the `done` callbacks. Those run only inside
 * transport_progress.
 */
#ifndef BTL_TRANSPORT_H
#define BTL_TRANSPORT_H

#include "async/base.h"
#include "btl/wire/wire.h"
#include "common/config.h"
#include "common/survey.h"

struct transport;
struct endpoint;

/* What the transport needs from the program around it. */
struct transport_client {
    void *context;
    /* The payload is aligned to 8 bytes, and valid only during the call. */
    void (*receive)(struct endpoint *from, uint8_t tag, void *payload, size_t length,
                    void *context);
    /* Copies what that peer's transport_address gave, and returns its length, or 0. */
    size_t (*resolve)(void *context, uint64_t name, uint8_t address[WIRE_MAX_ADDRESS]);
    /* The peer is given up, for a reason that names both ends. Its pending work then fails. */
    void (*fail)(void *context, struct endpoint *peer, const char *reason);

    /* The rest may be NULL. */
    /* Pinned memory is short: retire a region, if one can be spared. */
    void (*reclaim)(void *context);
    /* transport_address has changed so that the old one is no use: publish it under a new key. */
    void (*republish)(void *context, const char *key);
    /*
     * A peer stays silent. If anything is published under `key`, pass it to
     * transport_learn_address, now or later. Returns false to be asked again soon.
     */
    bool (*refresh)(void *context, uint64_t name, const char *key);
};

struct transport_options {
    uint64_t name;         /* unique among peers; messages call its low 32 bits the rank */
    const char *host_name; /* for messages */
    unsigned peer_count;   /* expected, to size the completion queues; more may come */
    unsigned ranks_on_host;
    const char *session_dir; /* of this job's ranks on this host, or NULL */
    const struct config *config;
    const struct survey *survey; /* with at least one rail */
    struct async_base *base;     /* outlives the transport, and is polled by its progress */
    struct log log;
    struct transport_client client;
};

/* Returns NULL after logging why. */
struct transport *transport_open(const struct transport_options *options);
/* Returns how many things happened. Does nothing when called from within itself. */
int transport_progress(struct transport *transport);

/* To end: start the shutdown, call progress until it is over or your patience is, then close. */
void transport_start_shutdown(struct transport *transport);
bool transport_is_shut_down(const struct transport *transport);
/* Calls no callback. Returns how many buffers, keys and regions leaked, which should be none. */
size_t transport_close(struct transport *transport);

/* Returns the length. */
size_t transport_address(const struct transport *transport, uint8_t address[WIRE_MAX_ADDRESS]);
void transport_learn_address(struct transport *transport, uint64_t name, const void *bytes,
                             size_t length);

/*
 * The one endpoint for that name, valid until it is released. It connects on first use. Returns
 * NULL if the peer has no address, or no kind of address in common with us.
 */
struct endpoint *endpoint_acquire(struct transport *transport, uint64_t name);
void endpoint_release(struct endpoint *endpoint);
uint64_t endpoint_name(const struct endpoint *endpoint);

/* All that need be kept of a peer until it is used. */
struct lazy_endpoint {
    struct endpoint *endpoint; /* NULL until its owner acquires it */
    uint64_t name;
};

/* Whether endpoint_acquire would find the peer. It keeps nothing. */
bool transport_can_reach(struct transport *transport, uint64_t name);

/* Starts connecting now: over one rail, or over all of them. */
void endpoint_connect(struct endpoint *endpoint, bool all_rails);
/* The runtime says that the peer is dead: stop waiting, and fail its pending work. */
void transport_abandon_peer(struct transport *transport, uint64_t name);

#endif
