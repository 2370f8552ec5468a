/* The ways in which a program can get new pages behind the same addresses. */
#ifndef TEST_MPI_MEMORY_WAYS_H
#define TEST_MPI_MEMORY_WAYS_H

#include <stdbool.h>
#include <stddef.h>

#include "common/util.h"

enum { AREA_SIZE = 512 * KIB };

struct area {
    char *memory; /* AREA_SIZE bytes, aligned to a page */
    void *library;
    int fd;
};

/* A step that fails says why, and exits. */
struct way {
    const char *name;
    void (*open)(struct area *area);
    /* Returns false if this kernel lacks the call. Only a library may come back elsewhere. */
    bool (*replace)(struct area *area);
    bool is_heard; /* by the release hooks, so that such memory can be cached */
};

extern const struct way ways[];
extern const size_t way_count;

struct area area_open(const struct way *way);
void area_close(struct area *area);

#endif
