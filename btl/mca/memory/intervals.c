/* A treap ordered by start, in which each node knows the highest end below it. */
#include "btl/mca/memory/intervals.h"

#include "common/util.h"

/*
 * A hash stands in for the random number that keeps a treap shallow. The node's address alone would
 * not do: nodes leave root first, and so come back from the heap sorted by their hashes.
 */
static uint64_t priority_of(const struct interval *node)
{
    uint64_t hash = (uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15);

    hash = (hash ^ hash >> 32 ^ node->start) * UINT64_C(0xd6e8feb86659fd93);
    return (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static bool precedes(const struct interval *node, const struct interval *other)
{
    return node->start != other->start ? node->start < other->start
                                       : (uintptr_t)node < (uintptr_t)other;
}

static struct interval *update(struct interval *node)
{
    node->highest_end = node->end;
    if (node->left)
        node->highest_end = MAX(node->highest_end, node->left->highest_end);
    if (node->right)
        node->highest_end = MAX(node->highest_end, node->right->highest_end);
    return node;
}

static void split(struct interval *tree, const struct interval *at, struct interval **before,
                  struct interval **after)
{
    if (!tree) {
        *before = *after = NULL;
    } else if (precedes(tree, at)) {
        split(tree->right, at, &tree->right, after);
        *before = update(tree);
    } else {
        split(tree->left, at, before, &tree->left);
        *after = update(tree);
    }
}

static struct interval *join(struct interval *before, struct interval *after)
{
    if (!before || !after)
        return before ? before : after;
    if (priority_of(before) > priority_of(after)) {
        before->right = join(before->right, after);
        return update(before);
    }
    after->left = join(before, after->left);
    return update(after);
}

void intervals_insert(struct interval **set, struct interval *node)
{
    struct interval *root = *set;

    if (root && priority_of(root) > priority_of(node)) {
        intervals_insert(precedes(node, root) ? &root->left : &root->right, node);
        update(root);
    } else {
        split(root, node, &node->left, &node->right);
        *set = update(node);
    }
}

void intervals_remove(struct interval **set, struct interval *node)
{
    struct interval *root = *set;

    if (root == node) {
        *set = join(node->left, node->right);
    } else {
        intervals_remove(precedes(node, root) ? &root->left : &root->right, node);
        update(root);
    }
}

static struct interval *find(struct interval *tree, uintptr_t latest_start, uintptr_t earliest_end,
                             interval_filter *filter, const void *argument)
{
    while (tree && tree->highest_end >= earliest_end) {
        if (tree->start > latest_start) {
            tree = tree->left;
            continue;
        }
        if (tree->end >= earliest_end && (!filter || filter(tree, argument)))
            return tree;
        if (tree->left && tree->left->highest_end >= earliest_end) {
            struct interval *found = find(tree->left, latest_start, earliest_end, filter, argument);

            if (found)
                return found;
        }
        tree = tree->right;
    }
    return NULL;
}

struct interval *intervals_find_covering(struct interval *set, uintptr_t start, uintptr_t end,
                                         interval_filter *filter, const void *argument)
{
    return find(set, start, end, filter, argument);
}

struct interval *intervals_find_overlapping(struct interval *set, uintptr_t start, uintptr_t end,
                                            interval_filter *filter, const void *argument)
{
    return start < end ? find(set, end - 1, start + 1, filter, argument) : NULL;
}
