/* One interface over the ways to make a window, so that a check can cover them all. */
#ifndef TEST_MPI_WINDOW_H
#define TEST_MPI_WINDOW_H

#include "support.h"

enum window_kind { WINDOW_CREATED, WINDOW_ALLOCATED, WINDOW_DYNAMIC, WINDOW_KINDS };

struct window {
    MPI_Win win;
    MPI_Comm comm;
    enum window_kind kind;
    int rank, ranks; /* in `comm` */
    char *memory;    /* zeroed */
    MPI_Aint *start; /* the displacement of each rank's memory */
};

struct window window_open(enum window_kind kind, size_t size, MPI_Comm comm);
void window_close(struct window *window);

#endif
