/* The client's side of one stretch of traffic: both ends open it, and both tell how it went. */
#ifndef BTL_PINGPONG_MEASURE_RUN_H
#define BTL_PINGPONG_MEASURE_RUN_H

#include "btl/pingpong/measure/traffic.h"

struct run {
    struct traffic traffic;
    char route[2 * HOST_NAME_SIZE];
    struct finding fault;   /* its step follows the work; its cause is known after run_end */
    struct finding warning; /* has a cause if the figures will be worse than they could be */
    uint64_t migrations, repairs;
    bool server_is_open;
};

/* `route` completes each step, as in "over all rails". Call run_end even if this fails. */
bool run_begin(struct run *run, struct tool *tool, const uint32_t rails[SIDE_COUNT], uint64_t size,
               bool is_soak, const char *route);
void run_note_step(struct run *run, enum operation operation, size_t size);
/* Returns false if the whole run must end, with the reason in the tool's verdict. */
bool run_end(struct run *run);

#endif
