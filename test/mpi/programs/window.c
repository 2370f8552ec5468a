#include "window.h"

#include <stdlib.h>
#include <string.h>

struct window window_open(enum window_kind kind, size_t size, MPI_Comm comm)
{
    struct window window = {.comm = comm, .kind = kind};
    MPI_Aint start = 0;

    MPI_Comm_rank(comm, &window.rank);
    MPI_Comm_size(comm, &window.ranks);
    if (kind == WINDOW_ALLOCATED) {
        MPI_Win_allocate(size, 1, MPI_INFO_NULL, comm, &window.memory, &window.win);
        memset(window.memory, 0, size);
    } else if (kind == WINDOW_CREATED) {
        window.memory = allocate(size);
        MPI_Win_create(window.memory, size, 1, MPI_INFO_NULL, comm, &window.win);
    } else {
        window.memory = allocate(size);
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &window.win);
        MPI_Win_attach(window.win, window.memory, size);
        MPI_Get_address(window.memory, &start);
    }
    window.start = allocate(window.ranks * sizeof start);
    MPI_Allgather(&start, 1, MPI_AINT, window.start, 1, MPI_AINT, comm);
    return window;
}

void window_close(struct window *window)
{
    MPI_Barrier(window->comm);
    if (window->kind == WINDOW_DYNAMIC)
        MPI_Win_detach(window->win, window->memory);
    MPI_Win_free(&window->win);
    if (window->kind != WINDOW_ALLOCATED)
        free(window->memory);
    free(window->start);
}
