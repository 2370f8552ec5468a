/* The rounds of checked traffic that `traffic` keeps up. */
#ifndef TEST_MPI_LOAD_H
#define TEST_MPI_LOAD_H

#include "window.h"

struct load {
    bool messages, transfers, atomics;
    size_t largest;

    uint64_t rounds;
    double last_completion, longest_stall;
    char *out, *in;
    struct window window;
};

/* The caller has set the first four fields. Only a load with a window communicates here. */
void load_open(struct load *load);
void load_round(struct load *load);
void load_close(struct load *load);

/* Notes that something has completed: the time since the last such note is a stall. */
void load_note_progress(struct load *load);

#endif
