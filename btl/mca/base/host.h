/* The Open MPI that has loaded the component, which need not be the one that it was built for. */
#ifndef BTL_MCA_BASE_HOST_H
#define BTL_MCA_BASE_HOST_H

#include "btl/mca/base/compat.h"

#pragma GCC visibility push(hidden)

enum host_fit {
    HOST_FITS,
    HOST_DIFFERS,
    /* We have brought a second libopen-pal, whose symbols hide those of the host's components. */
    HOST_OF_OTHER_SERIES,
};

struct host_class {
    const opal_class_t *theirs;
    size_t our_size;
};

#define HOST_CLASS(type) ((struct host_class){OBJ_CLASS(type), sizeof(type)})

/*
 * Whether the host's structures are those of our headers. If not, `problem` gets the message for
 * the user of `file`. Call this first: it reads only what every Open MPI lays out alike.
 */
enum host_fit host_compare(const char *file, char *problem, size_t size);
/* If one has another size in the host, a clause that says so is added to `problem`. */
bool host_classes_fit(const struct host_class *classes, size_t count, char *problem, size_t size);
/* Whether this is the rank that speaks for its machine. */
bool host_rank_is_first(void);
/* A symbol of libmpi's, or NULL. Takes the loader's lock, so our own must not be held. */
void *host_symbol(const char *name);

#pragma GCC visibility pop

#endif
