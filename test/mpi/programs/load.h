/* The rounds of checked traffic that `traffic` keeps up. */
#ifndef TEST_MPI_LOAD_H
#define TEST_MPI_LOAD_H

#include "window.h"

enum { EVERY_PEER = -1 };

enum load_kind { LOAD_MESSAGES, LOAD_TRANSFERS, LOAD_ATOMICS, LOAD_LOCKS, LOAD_KINDS };

extern const char *const load_names[LOAD_KINDS];

struct load {
    /* The caller sets these. */
    bool has[LOAD_KINDS];
    size_t largest;
    MPI_Comm comm;    /* MPI_COMM_WORLD, or a duplicate */
    int peer;         /* whose load must name this rank in turn; or EVERY_PEER */
    double explained; /* a stall of more seconds is printed; 0 for none */

    uint64_t rounds, checked[LOAD_KINDS];
    double longest_stall, longest_lock_wait;
    /* Another thread may watch these two. */
    _Atomic double last_completion;
    _Atomic enum load_kind doing;
    char *out, *in;
    struct window window, locked_window;
};

/* Only a load with a window communicates here. */
void load_open(struct load *load);
void load_round(struct load *load);
void load_close(struct load *load);

/* Notes that something has completed: the time since the last such note is a stall. */
void load_note_progress(struct load *load);
/* `verb` says whether the stall has ended. */
void load_print_stall(const struct load *load, const char *verb, double seconds);

#endif
