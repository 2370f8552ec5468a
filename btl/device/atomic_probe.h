/* Hardware atomics, which are tried on a loopback QP before they are trusted. */
#ifndef BTL_DEVICE_ATOMIC_PROBE_H
#define BTL_DEVICE_ATOMIC_PROBE_H

#include <stdint.h>

struct adapter;

enum atomic_support {
    ATOMIC_SUPPORT_UNKNOWN,
    ATOMIC_SUPPORT_NONE,
    ATOMIC_SUPPORT_UNPROVEN, /* a limited member of a partition cannot talk to itself */
    ATOMIC_SUPPORT_SWAPPED,  /* the old value comes back in the other byte order */
    ATOMIC_SUPPORT_NATIVE,
};

struct atomic_probe {
    enum atomic_support support;
    unsigned attempts;
    uint64_t retry_at;
};

/* Runs the probe if there is no result yet. A port that is down gives none. */
enum atomic_support atomic_support_of(struct adapter *adapter);
/* Copies the old value that the adapter has written, in the host's byte order. */
void atomic_copy_result(const struct adapter *adapter, const void *result, void *local);

#endif
