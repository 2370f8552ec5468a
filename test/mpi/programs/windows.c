/* Every rank puts to and gets from every rank, itself included, in each kind of window and epoch.
 */
#include <stdlib.h>

#include "checks.h"
#include "window.h"

enum epoch { FENCE, POST_START, LOCK_EACH, LOCK_ALL, REQUESTS, EPOCHS };
enum direction { PUT, GET };

static void open_epoch(const struct window *window, enum epoch epoch)
{
    MPI_Group everyone;

    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window->win);
    } else if (epoch == POST_START) {
        MPI_Comm_group(window->comm, &everyone);
        MPI_Win_post(everyone, 0, window->win);
        MPI_Win_start(everyone, 0, window->win);
        MPI_Group_free(&everyone);
    } else if (epoch != LOCK_EACH) {
        MPI_Win_lock_all(0, window->win);
    }
}

static void close_epoch(const struct window *window, enum epoch epoch)
{
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
    } else if (epoch == POST_START) {
        MPI_Win_complete(window->win);
        MPI_Win_wait(window->win);
    } else if (epoch != LOCK_EACH) {
        MPI_Win_unlock_all(window->win);
    }
    MPI_Barrier(window->comm);
}

/* Each origin has a slot of `size` bytes in each target's memory. */
static void transfer(const struct window *window, enum epoch epoch, enum direction direction,
                     char *local, size_t size, int target)
{
    MPI_Aint slot = window->start[target] + window->rank * size;
    MPI_Request *request = allocate_requests(1);

    if (epoch == LOCK_EACH)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window->win);

    if (epoch == REQUESTS && direction == PUT)
        MPI_Rput(local, size, MPI_BYTE, target, slot, size, MPI_BYTE, window->win, request);
    else if (epoch == REQUESTS)
        MPI_Rget(local, size, MPI_BYTE, target, slot, size, MPI_BYTE, window->win, request);
    else if (direction == PUT)
        MPI_Put(local, size, MPI_BYTE, target, slot, size, MPI_BYTE, window->win);
    else
        MPI_Get(local, size, MPI_BYTE, target, slot, size, MPI_BYTE, window->win);

    if (epoch == LOCK_EACH)
        MPI_Win_unlock(target, window->win);
    else if (epoch == LOCK_ALL)
        MPI_Win_flush(target, window->win);
    else if (epoch == REQUESTS)
        MPI_Wait(request, MPI_STATUS_IGNORE);
    free(request);
}

static void transfer_all(const struct window *window, enum epoch epoch, enum direction direction,
                         char *local, size_t size)
{
    open_epoch(window, epoch);
    for (int target = 0; target < window->ranks; target++)
        transfer(window, epoch, direction, local + target * size, size, target);
    close_epoch(window, epoch);
}

static void put_and_get(const struct window *window, enum epoch epoch, size_t size)
{
    char *out = allocate(size * window->ranks), *in = allocate(size * window->ranks);
    uint64_t sequence = size * EPOCHS + epoch;

    for (int peer = 0; peer < window->ranks; peer++)
        fill(out + peer * size, size, seed_of(window->rank, peer, sequence));
    transfer_all(window, epoch, PUT, out, size);
    for (int peer = 0; peer < window->ranks; peer++)
        verify(window->memory + peer * size, size, seed_of(peer, window->rank, sequence), "a put");

    transfer_all(window, epoch, GET, in, size);
    for (int peer = 0; peer < window->ranks; peer++)
        verify(in + peer * size, size, seed_of(window->rank, peer, sequence), "a get");
    free(out);
    free(in);
}

static void check_kinds(MPI_Comm comm, size_t largest)
{
    for (enum window_kind kind = 0; kind < WINDOW_KINDS; kind++) {
        struct window window = window_open(kind, largest * ranks, comm);

        for (enum epoch epoch = 0; epoch < EPOCHS; epoch++)
            for (size_t size = largest; size > 0; size /= 150)
                put_and_get(&window, epoch, size);
        window_close(&window);
    }
}

void check_windows(long largest)
{
    check_kinds(MPI_COMM_WORLD, largest);
    check_kinds(MPI_COMM_SELF, largest);
}
