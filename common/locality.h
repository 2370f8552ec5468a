/* Which adapters are near the processors that this process is bound to. */
#ifndef COMMON_LOCALITY_H
#define COMMON_LOCALITY_H

#include <stdbool.h>

struct locality {
    bool is_near;  /* also where nothing is known */
    int numa_node; /* -1: unknown, or several */
};

/* Loads the machine's topology, which takes some milliseconds. */
void locality_find(unsigned count, const char *const devices[], struct locality found[]);

#endif
