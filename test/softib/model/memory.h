/* Memory regions: their keys, rights and bounds. */
#ifndef SOFTIB_MODEL_MEMORY_H
#define SOFTIB_MODEL_MEMORY_H

#include "fabric.h"
#include "span.h"

/*
 * The kernel reports nothing when a file is truncated or a hole punched in it. But it takes the
 * pages from every mapping, so the owner keeps a second one that nothing touches, and a page that
 * is missing there has gone.
 */
struct witness {
    char *start;   /* in the owner; it stands for the region's first page */
    size_t length; /* 0 if there is no witness */
};

struct region {
    struct object object;
    char *start; /* in the owner */
    uint64_t iova, length;
    unsigned access;
    struct queue released; /* the parts whose pages the owner has given up since */
    struct witness witness;
};

/* The whole pages that a range touches, in bytes. */
uint64_t pinned_size(const void *start, uint64_t length);

void region_init(struct region *region, void *start, uint64_t length, uint64_t iova,
                 unsigned access);
void region_fini(struct region *region);
uint32_t region_lkey(const struct region *region);
uint32_t region_rkey(const struct region *region);

/* Notes that a process has unmapped or discarded the pages from `start` up to `end`. */
void regions_release_pages(const struct process *process, uintptr_t start, uintptr_t end);

/*
 * Each finds the memory that keys name for `user`, a QP or SRQ, and checks the `access` wanted.
 * Returns NULL, or the rule that was broken.
 */
const char *resolve_local(struct span *span, const struct object *user,
                          const struct ibv_sge *entries, int count, unsigned access);
const char *resolve_remote(struct span *span, const struct object *user, uint32_t rkey,
                           uint64_t address, uint64_t length, unsigned access);

#endif
