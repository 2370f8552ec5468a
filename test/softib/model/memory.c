#include "memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* A key is the region's number and a tag, which differs between lkeys, rkeys and adapters. */
enum { TAG_BITS = 8, REMOTE_TAG = 0x80 };

struct released_range {
    struct block block;
    uintptr_t start, end;
};

uint64_t pinned_size(const void *start, uint64_t length)
{
    size_t page = getpagesize();

    return align_up((uintptr_t)start % page + length, page);
}

void region_init(struct region *region, void *start, uint64_t length, uint64_t iova,
                 unsigned access)
{
    struct process *owner = at(region->object.process);

    region->start = start;
    region->length = length;
    region->iova = iova;
    region->access = access;
    owner->pinned_bytes += pinned_size(start, length);
    fabric->stats.registered_bytes += length;
    fabric->stats.relaxed_mrs += !!(access & IBV_ACCESS_RELAXED_ORDERING);
}

void region_fini(struct region *region)
{
    struct process *owner = at(region->object.process);

    owner->pinned_bytes -= pinned_size(region->start, region->length);
    fabric->stats.registered_bytes -= region->length;
    fabric->stats.relaxed_mrs -= !!(region->access & IBV_ACCESS_RELAXED_ORDERING);
    queue_free_all(&region->released);
}

uint32_t region_lkey(const struct region *region)
{
    return region->object.number << TAG_BITS | region->object.adapter % REMOTE_TAG;
}

uint32_t region_rkey(const struct region *region)
{
    return region_lkey(region) | REMOTE_TAG;
}

static void note_release(struct region *region, uintptr_t start, uintptr_t end)
{
    struct released_range *range;

    for (range = queue_first(&region->released); range; range = queue_next(range)) {
        if (start <= range->end && range->start <= end) {
            range->start = MIN(range->start, start);
            range->end = MAX(range->end, end);
            return;
        }
    }
    range = block_new(sizeof(*range), 0);
    range->start = start;
    range->end = end;
    queue_push(&region->released, range);
}

void regions_release_pages(const struct process *process, uintptr_t start, uintptr_t end)
{
    for (struct region *region = object_first(OBJECT_MR); region; region = object_next(region))
        if (region->object.process == ref_of(process) && (uintptr_t)region->start < end &&
            start < (uintptr_t)region->start + region->length)
            note_release(region, start, end);
}

static bool was_released(const struct region *region, uintptr_t start, uint64_t length)
{
    for (struct released_range *range = queue_first(&region->released); range;
         range = queue_next(range))
        if (start < range->end && range->start < start + length)
            return true;
    return false;
}

static bool has_missing_page(int pagemap, uintptr_t first, uintptr_t end)
{
    /* A page that the kernel is moving shows as swapped. */
    const uint64_t present_or_swapped = UINT64_C(3) << 62;
    uint64_t entries[512];

    for (uintptr_t page = first; page < end; page += ARRAY_LENGTH(entries)) {
        ssize_t size =
            pread(pagemap, entries, MIN((end - page) * sizeof(*entries), sizeof(entries)),
                  page * sizeof(*entries));

        for (ssize_t i = 0; i < size / (ssize_t)sizeof(*entries); i++)
            if (!(entries[i] & present_or_swapped))
                return true;
    }
    return false;
}

static bool was_cut_from_file(const struct region *region, uint64_t offset, uint64_t length)
{
    size_t page = getpagesize();
    uintptr_t witness = (uintptr_t)region->witness.start;
    uintptr_t start = witness + (uintptr_t)region->start % page + offset;
    uintptr_t end = MIN(start + length, witness + region->witness.length);
    char path[32];
    bool missing;
    int pagemap;

    if (start >= end)
        return false;
    snprintf(path, sizeof(path), "/proc/%d/pagemap",
             ((const struct process *)at(region->object.process))->pid);
    pagemap = open(path, O_RDONLY | O_CLOEXEC);
    if (pagemap < 0)
        return false;
    missing = has_missing_page(pagemap, start / page, align_up(end, page) / page);
    close(pagemap);
    return missing;
}

static const char *append(struct span *span, const struct object *user, const struct region *region,
                          uint64_t address, uint64_t length, unsigned access)
{
    uint64_t offset = address - region->iova;

    if (region->object.pd != user->pd)
        return "the memory region belongs to another protection domain";
    if (address < region->iova || offset > region->length || length > region->length - offset)
        return "the range is outside the memory region";
    if (access & ~region->access)
        return "the memory region was registered without the access that this needs";
    if (was_released(region, (uintptr_t)region->start + offset, length))
        return "the pages were unmapped or discarded after they were registered";
    if (was_cut_from_file(region, offset, length))
        return "the pages were cut from their file after they were registered";
    span_append(span, region->start + offset, length);
    return NULL;
}

const char *resolve_local(struct span *span, const struct object *user,
                          const struct ibv_sge *entries, int count, unsigned access)
{
    span_init(span, ((const struct process *)at(user->process))->pid);
    for (const struct ibv_sge *entry = entries; entry < entries + count; entry++) {
        const struct region *region;
        const char *problem;

        if (!entry->length)
            continue;
        region = object_find(OBJECT_MR, user->adapter, entry->lkey >> TAG_BITS);
        if (!region || region_lkey(region) != entry->lkey)
            return "the lkey names no memory region on this adapter";
        problem = append(span, user, region, entry->addr, entry->length, access);
        if (problem)
            return problem;
    }
    return NULL;
}

const char *resolve_remote(struct span *span, const struct object *user, uint32_t rkey,
                           uint64_t address, uint64_t length, unsigned access)
{
    const struct region *region;

    span_init(span, ((const struct process *)at(user->process))->pid);
    if (!length)
        return NULL;
    region = object_find(OBJECT_MR, user->adapter, rkey >> TAG_BITS);
    if (!region || region_rkey(region) != rkey)
        return "the rkey names no memory region on the peer's adapter";
    return append(span, user, region, address, length, access);
}
