/* A set of address ranges, which may overlap. It allocates nothing: the caller owns the nodes. */
#ifndef BTL_MCA_MEMORY_INTERVALS_H
#define BTL_MCA_MEMORY_INTERVALS_H

#include <stdbool.h>
#include <stdint.h>

struct interval {
    uintptr_t start, end; /* the caller's, and fixed while the node is in a set */

    uintptr_t highest_end; /* of this subtree */
    struct interval *left, *right;
};

typedef bool interval_filter(const struct interval *node, const void *argument);

/* A set is the pointer to its root, and NULL when empty. */
void intervals_insert(struct interval **set, struct interval *node);
void intervals_remove(struct interval **set, struct interval *node);

/* Each returns a node that passes the filter, or NULL. A NULL filter passes all. */
struct interval *intervals_find_covering(struct interval *set, uintptr_t start, uintptr_t end,
                                         interval_filter *filter, const void *argument);
struct interval *intervals_find_overlapping(struct interval *set, uintptr_t start, uintptr_t end,
                                            interval_filter *filter, const void *argument);

#endif
