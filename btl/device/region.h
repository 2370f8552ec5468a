/*
 * Registered memory. A region has a key for each adapter that it is pinned on. Where a key is
 * missing or stale, transfers go by message, so memory that cannot be pinned still works.
 */
#ifndef BTL_DEVICE_REGION_H
#define BTL_DEVICE_REGION_H

#include <sys/queue.h>

#include "btl/wire/wire.h"

struct adapter;
struct transport;

struct region {
    struct region_handle handle;
    struct ibv_mr *mrs[MAX_RAILS];
    void *address;
    size_t length;
    unsigned access; /* ibv_access_flags */
    void *owner;     /* for whoever opened it */
    bool owns_memory;
    LIST_ENTRY(region) entry;
    struct region *next_retired;
};

/* Zeroed whole pages, which a forked child does not need, pinned on `adapter` unless it is NULL. */
struct region *region_allocate(struct transport *transport, size_t length, unsigned access,
                               struct adapter *adapter);
/* Returns false with errno set. */
bool region_pin(struct region *region, struct adapter *adapter);
void regions_unpin(struct adapter *adapter);
/* The memory that a peer names, or NULL if it has no right to it. */
void *region_access(struct transport *transport, uint64_t key, uint64_t address, uint64_t length,
                    unsigned access);

#endif
