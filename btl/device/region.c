#include "btl/device/region.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "btl/device/device_set.h"

static struct region_table *table_of(const struct transport *transport)
{
    return &devices_of(transport)->regions;
}

void region_table_init(struct region_table *table)
{
    idmap_init(&table->keys, UINT64_MAX);
}

size_t region_table_fini(struct transport *transport)
{
    struct region_table *table = table_of(transport);
    size_t leaks = 0;

    for (; !LIST_EMPTY(&table->all); leaks++)
        region_close(transport, LIST_FIRST(&table->all));
    return leaks + idmap_fini(&table->keys);
}

/* Windows and rings are read with no CQE, so writes to them must keep their order on the bus. */
static bool is_polled(const struct region *region)
{
    return (region->access & IBV_ACCESS_REMOTE_ATOMIC) ||
           (region->owns_memory && (region->access & IBV_ACCESS_REMOTE_WRITE));
}

static unsigned rights_on(const struct adapter *adapter, const struct region *region)
{
    unsigned rights = region->access;

    /* On iWARP, the answer to a read is a write by the peer. */
    if (adapter->abilities.is_iwarp && (rights & IBV_ACCESS_LOCAL_WRITE) && !region->owns_memory)
        rights |= IBV_ACCESS_REMOTE_WRITE;
    /* A peer reads back the end of a put that a message through another adapter could pass. */
    if ((region->access & IBV_ACCESS_REMOTE_WRITE) && !region->owns_memory &&
        devices_of(adapter->transport)->adapter_count > 1)
        rights |= IBV_ACCESS_REMOTE_READ;
    if (!adapter_has_atomics(adapter))
        rights &= ~IBV_ACCESS_REMOTE_ATOMIC;
    if (!is_polled(region) || adapter->abilities.is_relaxed_only)
        rights |= IBV_ACCESS_RELAXED_ORDERING;
    return rights;
}

static void *map_pages(size_t length)
{
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static struct ibv_mr *register_on(const struct adapter *adapter, const struct region *region)
{
    return ibv_reg_mr(adapter->pd, region->address, region->length, rights_on(adapter, region));
}

bool region_pin(struct region *region, struct adapter *adapter)
{
    struct transport *transport = adapter->transport;

    if (region->mrs[adapter->index])
        return true;

    /* No reclaiming can make room for more than the whole limit. */
    struct ibv_mr *mr = region->length > transport->memlock_limit
                            ? register_on(adapter, region)
                            : CREATE_RECLAIMING(transport, register_on(adapter, region));
    if (!mr)
        return false;
    region->mrs[adapter->index] = mr;
    region->handle.rkeys[adapter->index] = htole64((uint64_t)adapter->generation << 32 | mr->rkey);
    transport_count_pinned(transport, (int64_t)region->length);
    return true;
}

void region_serve_atomics_on(struct region *region, const struct adapter *adapter)
{
    ASSERT(region->mrs[adapter->index]);
    region->handle.atomic_adapter = htole64(adapter->index + 1);
}

static void unpin(struct region *region, struct adapter *adapter)
{
    if (!region->mrs[adapter->index])
        return;
    ibv_dereg_mr(region->mrs[adapter->index]);
    region->mrs[adapter->index] = NULL;
    region->handle.rkeys[adapter->index] = 0;
    /* Peers that hold the stale rkey will send atomics as messages, so all others must too. */
    if (le64toh(region->handle.atomic_adapter) == adapter->index + 1u)
        region->handle.atomic_adapter = 0;
    transport_count_pinned(adapter->transport, -(int64_t)region->length);
}

void regions_unpin(struct adapter *adapter)
{
    struct region *region;

    LIST_FOREACH (region, &table_of(adapter->transport)->all, entry)
        unpin(region, adapter);
}

static struct region *create(struct transport *transport, void *address, size_t length,
                             unsigned access)
{
    struct region *region = malloc(sizeof *region);

    if (!region)
        return NULL;
    /* Remote writes need local write access. Other regions go without: they may be read-only. */
    if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
        access |= IBV_ACCESS_LOCAL_WRITE;
    *region = (struct region){.address = address, .length = length, .access = access};
    LIST_INSERT_HEAD(&table_of(transport)->all, region, entry);
    return region;
}

struct region *region_wrap(struct transport *transport, void *address, size_t length,
                           unsigned access)
{
    struct region *region = create(transport, address, length, access);

    if (!region)
        return NULL;
    region->handle.key = htole64(idmap_insert(&table_of(transport)->keys, region));
    if (region->handle.key)
        return region;
    region_close(transport, region);
    return NULL;
}

struct region *region_allocate(struct transport *transport, size_t length, unsigned access,
                               struct adapter *adapter)
{
    length = align_up(length, sysconf(_SC_PAGESIZE));

    void *memory = map_pages(length);
    if (!memory)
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
    FOR_EACH_ADAPTER (adapter, transport)
        unpin(region, adapter);
    if (region->handle.key)
        idmap_remove(&table_of(transport)->keys, le64toh(region->handle.key));
    if (region->owns_memory)
        munmap(region->address, region->length);
    LIST_REMOVE(region, entry);
    free(region);
}

bool regions_hold(struct transport *transport, uint64_t address, unsigned access)
{
    struct region *region;

    regions_close_retired(transport);
    LIST_FOREACH (region, &table_of(transport)->all, entry)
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
    region->client_data = data;
}

void *region_client_data(const struct region *region)
{
    return region->client_data;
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
    struct region_table *table = table_of(transport);

    region->next_retired = table->retired;
    while (!atomic_compare_exchange_weak(&table->retired, &region->next_retired, region))
        continue;
}

void regions_close_retired(struct transport *transport)
{
    struct region_table *table = table_of(transport);

    if (!atomic_load_explicit(&table->retired, memory_order_relaxed))
        return;
    for (struct region *region = atomic_exchange(&table->retired, NULL), *next; region;
         region = next) {
        next = region->next_retired;
        region_close(transport, region);
    }
}

bool regions_reclaim(struct transport *transport)
{
    const struct region_table *table = table_of(transport);
    int error = errno;
    /* bnxt_re gives EIO when the adapter's MRs have run out. */
    bool is_shortage = error == ENOMEM || error == EIO;

    if (is_shortage && !table->retired && transport->client.reclaim)
        transport->client.reclaim(transport->client.context);

    bool has_freed = is_shortage && table->retired;
    regions_close_retired(transport);
    errno = error;
    return has_freed;
}

void *region_access(struct transport *transport, uint64_t key, uint64_t address, uint64_t length,
                    unsigned access)
{
    struct region *region = idmap_find(&table_of(transport)->keys, key);

    if (!region || !(region->access & access))
        return NULL;

    uint64_t offset = address - (uintptr_t)region->address;
    if (offset > region->length || length > region->length - offset)
        return NULL;
    return (char *)region->address + offset;
}
