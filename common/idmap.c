#include "common/idmap.h"

#include <stdlib.h>

#include "common/util.h"

void idmap_init(struct idmap *map, uint64_t largest_key)
{
    *map = (struct idmap){.largest_key = largest_key};
    pthread_mutex_init(&map->lock, NULL);
}

size_t idmap_fini(struct idmap *map)
{
    for (size_t i = 0; i < ARRAY_LENGTH(map->chunks); i++)
        free(map->chunks[i]);
    pthread_mutex_destroy(&map->lock);
    return map->in_use;
}

static struct idmap_slot *make_slot(struct idmap *map)
{
    uint32_t index = map->slots_made;

    if (index == IDMAP_SLOTS)
        return NULL;
    if (index % IDMAP_CHUNK_SLOTS == 0)
        map->chunks[index / IDMAP_CHUNK_SLOTS] =
            calloc(IDMAP_CHUNK_SLOTS, sizeof(struct idmap_slot));

    struct idmap_slot *slot = idmap_slot_of(map, index);
    if (slot) {
        slot->key = index;
        map->slots_made++;
    }
    return slot;
}

uint64_t idmap_insert(struct idmap *map, void *object)
{
    uint64_t key = 0;

    pthread_mutex_lock(&map->lock);
    struct idmap_slot *slot = map->free_slots ? map->free_slots : make_slot(map);
    if (slot) {
        map->free_slots = slot->next_free;
        key = slot->key + IDMAP_SLOTS;
        slot->key = key;
        slot->object = object;
        map->in_use++;
    }
    pthread_mutex_unlock(&map->lock);
    return key;
}

void *idmap_remove(struct idmap *map, uint64_t key)
{
    pthread_mutex_lock(&map->lock);
    void *object = idmap_find(map, key);
    if (object) {
        struct idmap_slot *slot = idmap_slot_of(map, key);

        slot->object = NULL;
        map->in_use--;
        /* A slot that has had its last generation is retired. */
        if (key <= map->largest_key - IDMAP_SLOTS) {
            slot->next_free = map->free_slots;
            map->free_slots = slot;
        }
    }
    pthread_mutex_unlock(&map->lock);
    return object;
}
