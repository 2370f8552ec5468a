/* Registered memory, the user's and our own: a region has an MR for each adapter that pins it. */
#ifndef BTL_DEVICE_REGION_H
#define BTL_DEVICE_REGION_H

#include "btl/device/adapter.h"
#include "common/idmap.h"

/* A transfer of this length is worth connecting every rail for. */
enum { STRIPE_FROM = 128 * KIB };

struct region {
    struct region_handle handle;
    struct ibv_mr *mrs[MAX_RAILS];
    void *address;
    size_t length;
    unsigned access; /* ibv_access_flags */
    void *client_data;
    bool owns_memory;
    LIST_ENTRY(region) entry;
    struct region *next_retired;
};

struct region_table {
    LIST_HEAD(, region) all;
    struct region *_Atomic retired;
    struct idmap keys; /* of the user's regions, which peers name in RMA by messages */
};

void region_table_init(struct region_table *table);
/* Returns how many regions and keys leaked. */
size_t region_table_fini(struct transport *transport);

/* The user's memory, with a key, and not yet pinned. NULL means no memory. */
struct region *region_wrap(struct transport *transport, void *address, size_t length,
                           unsigned access);
/* Zeroed whole pages, pinned on `adapter` unless that is NULL. Returns NULL with errno set. */
struct region *region_allocate(struct transport *transport, size_t length, unsigned access,
                               struct adapter *adapter);
/* Returns false with errno set. */
bool region_pin(struct region *region, struct adapter *adapter);
/* Has peers send this adapter their atomics on the region, for as long as the MR lives. */
void region_serve_atomics_on(struct region *region, const struct adapter *adapter);
void regions_unpin(struct adapter *adapter);
/* The memory that a peer names, or NULL if the peer has no right to it. */
void *region_access(struct transport *transport, uint64_t key, uint64_t address, uint64_t length,
                    unsigned access);

static inline struct ibv_sge region_sge(const struct region *region, const struct adapter *adapter,
                                        const void *data, uint32_t length)
{
    ASSERT(region->mrs[adapter->index]);
    return (struct ibv_sge){(uintptr_t)data, length, region->mrs[adapter->index]->lkey};
}

/* After a verb has failed: if errno tells of a shortage, unpins what the client can spare, and says
 * so. */
bool regions_reclaim(struct transport *transport);

/* Repeats `create`, which gives a pointer or NULL, while pinned memory can be reclaimed for it. */
#define CREATE_RECLAIMING(transport, create)                                                       \
    __extension__({                                                                                \
        __typeof__(create) made_;                                                                  \
        while (!(made_ = (create)) && regions_reclaim(transport))                                  \
            continue;                                                                              \
        made_;                                                                                     \
    })

#endif
