/* What the fake accelerator offers a test, under the symbol `fake_device`. */
#ifndef TEST_MPI_MEMORY_FAKE_DEVICE_H
#define TEST_MPI_MEMORY_FAKE_DEVICE_H

#include <stdbool.h>

#include "common/util.h"

enum { DEVICE_SIZE = 16 * MIB };

struct fake_device {
    /* Can be neither touched nor pinned, as a GPU's memory cannot. */
    char *memory;
    /* The same bytes, for the test and for the accelerator's own copies. */
    char *view;
    /* Can be touched and pinned, but the driver may replace its pages, and no hook hears. */
    char *managed;
    bool copies_fail;
};

#endif
