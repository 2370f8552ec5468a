/*
 * Names for objects that a peer or a completion refers to. A key is never issued twice, so a late
 * or damaged one finds nothing.
 *
 * Any thread may insert and remove. Lookups take no lock, and belong to the thread that removes.
 */
#ifndef COMMON_IDMAP_H
#define COMMON_IDMAP_H

#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* A key is a slot's index under a generation, which counts from 1: no key is 0. */
enum {
    IDMAP_INDEX_BITS = 20,
    IDMAP_SLOTS = 1 << IDMAP_INDEX_BITS,
    IDMAP_CHUNK_SLOTS = 1024,
};

struct idmap_slot {
    _Atomic uint64_t key; /* of the present or the last occupant */
    void *_Atomic object; /* NULL while free */
    struct idmap_slot *next_free;
};

struct idmap {
    struct idmap_slot *_Atomic chunks[IDMAP_SLOTS / IDMAP_CHUNK_SLOTS];
    pthread_mutex_t lock;
    struct idmap_slot *free_slots;
    uint64_t largest_key;
    uint32_t slots_made;
    size_t in_use;
};

/* `largest_key` is what the user's field can hold, such as UINT32_MAX. */
void idmap_init(struct idmap *map, uint64_t largest_key);
/* Returns how many keys were never removed. */
size_t idmap_fini(struct idmap *map);
/* Returns 0 when memory or keys have run out. */
uint64_t idmap_insert(struct idmap *map, void *object);
/* Returns the object, or NULL if the key names none. */
void *idmap_remove(struct idmap *map, uint64_t key);

static inline struct idmap_slot *idmap_slot_of(struct idmap *map, uint64_t key)
{
    uint32_t index = key % IDMAP_SLOTS;
    struct idmap_slot *chunk =
        atomic_load_explicit(&map->chunks[index / IDMAP_CHUNK_SLOTS], memory_order_acquire);

    return chunk ? &chunk[index % IDMAP_CHUNK_SLOTS] : NULL;
}

static inline void *idmap_find(struct idmap *map, uint64_t key)
{
    struct idmap_slot *slot = idmap_slot_of(map, key);

    if (!slot)
        return NULL;
    /* The object is read first: an insert stores the key first, so a new occupant is never seen
     * under its predecessor's key. */
    void *object = atomic_load_explicit(&slot->object, memory_order_acquire);
    return atomic_load_explicit(&slot->key, memory_order_relaxed) == key ? object : NULL;
}

#endif
