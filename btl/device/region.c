#include "btl/device/region.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "btl/core/context.h"
#include "btl/device/atomic_probe.h"

static unsigned rights_on(const struct adapter *adapter, const struct region *region)
{
    unsigned rights = region->access;

    /* On iWARP, the answer to a read is a write by the peer. */
    if (adapter->abilities.is_iwarp && (rights & IBV_ACCESS_LOCAL_WRITE) && !region->owns_memory)
        rights |= IBV_ACCESS_REMOTE_WRITE;
    /* A peer reads back the end of a put that a message through another adapter could pass. */
    if ((region->access & IBV_ACCESS_REMOTE_WRITE) && !region->owns_memory &&
        adapter->transport->adapter_count > 1)
        rights |= IBV_ACCESS_REMOTE_READ;
    if (adapter->abilities.attributes.atomic_cap == IBV_ATOMIC_NONE)
        rights &= ~IBV_ACCESS_REMOTE_ATOMIC;
    return rights;
}

bool region_pin(struct region *region, struct adapter *adapter)
{
    struct transport *transport = adapter->transport;
    uint64_t *counters = transport->counters;
    struct ibv_mr *mr;

    if (region->mrs[adapter->index])
        return true;
    while (!(
        mr = ibv_reg_mr(adapter->pd, region->address, region->length, rights_on(adapter, region))))
        if (region->length > transport->memlock_limit || !transport_reclaim(transport))
            return false;
    region->mrs[adapter->index] = mr;
    region->handle.rkeys[adapter->index] = htole64((uint64_t)adapter->generation << 32 | mr->rkey);
    counters[COUNTER_PINNED] += region->length;
    counters[COUNTER_PINNED_PEAK] = MAX(counters[COUNTER_PINNED_PEAK], counters[COUNTER_PINNED]);
    return true;
}

static void unpin(struct region *region, struct adapter *adapter)
{
    if (!region->mrs[adapter->index])
        return;
    ibv_dereg_mr(region->mrs[adapter->index]);
    region->mrs[adapter->index] = NULL;
    region->handle.rkeys[adapter->index] = 0;
    /* Peers that hold the stale key will use messages, so everyone else must too. */
    if (le64toh(region->handle.atomic_adapter) == adapter->index + 1u)
        region->handle.atomic_adapter = 0;
    adapter->transport->counters[COUNTER_PINNED] -= region->length;
}

void regions_unpin(struct adapter *adapter)
{
    struct region *region;

    LIST_FOREACH (region, &adapter->transport->regions, entry)
        unpin(region, adapter);
}

static struct region *create(struct transport *transport, void *address, size_t length,
                             unsigned access)
{
    struct region *region = malloc(sizeof *region);

    if (!region)
        return NULL;
    /* Verbs demands it. Otherwise it is left out, as a send buffer may be read-only. */
    if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
        access |= IBV_ACCESS_LOCAL_WRITE;
    *region = (struct region){.address = address, .length = length, .access = access};
    LIST_INSERT_HEAD(&transport->regions, region, entry);
    return region;
}

void region_refresh(struct transport *transport, struct region *region)
{
    for (unsigned i = 0; i < transport->adapter_count; i++) {
        struct adapter *adapter = &transport->adapters[i];

        /* The adapter's own buffers come first, or the user's could leave no room for them. */
        if (!region->mrs[i] && adapter_wants_memory(adapter) && adapter_start(adapter))
            region_pin(region, adapter);
    }
}

struct region *region_open(struct transport *transport, void *address, size_t length,
                           unsigned access)
{
    struct region *region = create(transport, address, length, access);

    if (!region)
        return NULL;
    region->handle.key = htole64(idmap_insert(&transport->region_keys, region));
    if (!region->handle.key) {
        region_close(transport, region);
        return NULL;
    }
    region_refresh(transport, region);
    if ((access & IBV_ACCESS_REMOTE_ATOMIC) && transport->hardware_atomics && region->mrs[0] &&
        atomic_support_of(&transport->adapters[0]) >= ATOMIC_SUPPORT_SWAPPED)
        region->handle.atomic_adapter = htole64(1);
    return region;
}

struct region *region_allocate(struct transport *transport, size_t length, unsigned access,
                               struct adapter *adapter)
{
    length = align_up(length, sysconf(_SC_PAGESIZE));

    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;

    struct region *region = create(transport, memory, length, access);
    if (!region) {
        munmap(memory, length);
        return NULL;
    }
    region->owns_memory = true;
    if (!adapter || region_pin(region, adapter))
        return region;

    int error = errno;
    region_close(transport, region);
    errno = error;
    return NULL;
}

void region_close(struct transport *transport, struct region *region)
{
    for (unsigned i = 0; i < transport->adapter_count; i++)
        unpin(region, &transport->adapters[i]);
    if (region->handle.key)
        idmap_remove(&transport->region_keys, le64toh(region->handle.key));
    if (region->owns_memory)
        munmap(region->address, region->length);
    LIST_REMOVE(region, entry);
    free(region);
}

bool regions_hold(struct transport *transport, uint64_t address, unsigned access)
{
    struct region *region;

    regions_close_retired(transport);
    LIST_FOREACH (region, &transport->regions, entry)
        if (address - (uintptr_t)region->address < region->length && (region->access & access))
            break;
    return region;
}

struct region_handle *region_handle(struct region *region)
{
    return &region->handle;
}

struct region *region_of_handle(struct region_handle *handle)
{
    return CONTAINER_OF(handle, struct region, handle);
}

void region_set_client_data(struct region *region, void *data)
{
    region->owner = data;
}

void *region_client_data(const struct region *region)
{
    return region->owner;
}

unsigned region_mr_count(const struct region *region)
{
    unsigned count = 0;

    for (unsigned i = 0; i < MAX_RAILS; i++)
        count += region->mrs[i] != NULL;
    return count;
}

void region_retire(struct transport *transport, struct region *region)
{
    region->next_retired = transport->retired_regions;
    while (
        !atomic_compare_exchange_weak(&transport->retired_regions, &region->next_retired, region))
        ;
}

void regions_close_retired(struct transport *transport)
{
    if (!atomic_load_explicit(&transport->retired_regions, memory_order_relaxed))
        return;
    for (struct region *region = atomic_exchange(&transport->retired_regions, NULL), *next; region;
         region = next) {
        next = region->next_retired;
        region_close(transport, region);
    }
}

void *region_access(struct transport *transport, uint64_t key, uint64_t address, uint64_t length,
                    unsigned access)
{
    struct region *region = idmap_find(&transport->region_keys, key);

    if (!region || !(region->access & access))
        return NULL;

    uint64_t offset = address - (uintptr_t)region->address;
    if (offset > region->length || length > region->length - offset)
        return NULL;
    return (char *)region->address + offset;
}
