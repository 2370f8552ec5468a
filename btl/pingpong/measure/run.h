/*
 * The client's side of a run. Both ends open a transport on some of their rails, pass traffic,
 * close the transport and report how the traffic went. A test has one run for each rail pair, and
 * then one over all rails.
 */
#ifndef BTL_PINGPONG_MEASURE_RUN_H
#define BTL_PINGPONG_MEASURE_RUN_H

#include "btl/pingpong/measure/traffic.h"

struct run {
    struct traffic traffic;
    char route[2 * HOST_NAME_SIZE];
    struct finding fault;   /* `step` is kept current; run_end sets `cause` */
    struct finding warning; /* has a cause if something slows the traffic */
    uint64_t migrations, repairs;
    bool server_is_open;
};

/* `route` ends the text of each step, as in "over all rails". Call run_end even on failure. */
bool run_begin(struct run *run, struct tool *tool, const uint32_t rails[SIDE_COUNT], uint64_t size,
               bool is_soak, const char *route);
void run_note_step(struct run *run, enum operation operation, size_t size);
/* Returns false if the whole test must end. The reason is then in the tool's verdict. */
bool run_end(struct run *run);

#endif
