#include "load.h"

#include <stdlib.h>

enum { BURST = 24, ATOMICS_A_ROUND = 16, LARGEST_EAGER = 12000 };

/* In the window, a counter is followed by room for one transfer. */
enum { COUNTER_AT = 0, TRANSFER_AT = sizeof(int64_t) };

void load_open(struct load *load)
{
    load->out = allocate(BURST * load->largest);
    load->in = allocate(BURST * load->largest);
    if (load->transfers || load->atomics) {
        load->window = window_open(WINDOW_CREATED, TRANSFER_AT + load->largest, MPI_COMM_WORLD);
        MPI_Win_lock_all(0, load->window.win);
    }
}

void load_note_progress(struct load *load)
{
    double now = MPI_Wtime();

    load->longest_stall = MAX(load->longest_stall, now - load->last_completion);
    load->last_completion = now;
}

/* One large message a burst, at a place that moves; a quarter of the rest are of middling size. */
static size_t message_size(const struct load *load, int index, uint64_t seed)
{
    if (load->rounds % BURST == (uint64_t)index)
        return load->largest - seed % (load->largest / 2 + 1);
    return seed % MIN(load->largest, index % 4 == 0 ? LARGEST_EAGER : 200);
}

static void exchange_messages(struct load *load, int to, int from)
{
    MPI_Request *requests = allocate_requests(2 * BURST);

    for (int i = 0; i < BURST; i++) {
        uint64_t seed = seed_of(rank, to, load->rounds * BURST + i);
        size_t size = message_size(load, i, seed);
        char *message = load->out + i * load->largest;

        fill(message, size, seed);
        MPI_Irecv(load->in + i * load->largest, load->largest, MPI_BYTE, from, MPI_ANY_TAG,
                  MPI_COMM_WORLD, &requests[i]);
        MPI_Isend(message, size, MPI_BYTE, to, i, MPI_COMM_WORLD, &requests[BURST + i]);
    }
    for (int left = 2 * BURST; left > 0; left--) {
        MPI_Status status;
        int i;

        MPI_Waitany(2 * BURST, requests, &i, &status);
        load_note_progress(load);
        if (i >= BURST)
            continue;
        uint64_t seed = seed_of(from, rank, load->rounds * BURST + i);
        REQUIRE(status.MPI_TAG == i, "message %d came in place of %d", status.MPI_TAG, i);
        verify_count(&status, message_size(load, i, seed));
        verify(load->in + i * load->largest, message_size(load, i, seed), seed, "a message");
    }
    free(requests);
}

static void flush(struct load *load, int target)
{
    MPI_Win_flush(target, load->window.win);
    load_note_progress(load);
}

static void put_and_get_back(struct load *load, int target)
{
    uint64_t seed = seed_of(rank, target, load->rounds);
    int size = load->largest;

    fill(load->out, size, seed);
    MPI_Put(load->out, size, MPI_BYTE, target, TRANSFER_AT, size, MPI_BYTE, load->window.win);
    flush(load, target);
    MPI_Get(load->in, size, MPI_BYTE, target, TRANSFER_AT, size, MPI_BYTE, load->window.win);
    flush(load, target);
    verify(load->in, size, seed, "a get of what was put");
}

/* The counter has one origin at a time, so an addition that is lost or repeated shows at once. */
static void count_up(struct load *load, int target)
{
    const int64_t one = 1;

    for (int i = 0; i < ATOMICS_A_ROUND; i++) {
        int64_t found = -1, expected = load->rounds * ATOMICS_A_ROUND + i;

        MPI_Fetch_and_op(&one, &found, MPI_INT64_T, target, COUNTER_AT, MPI_SUM, load->window.win);
        flush(load, target);
        REQUIRE(found == expected, "an atomic found %lld, not %lld", (long long)found,
                (long long)expected);
    }
}

void load_round(struct load *load)
{
    int distance = 1 + load->rounds % (ranks - 1), next = (rank + 1) % ranks;

    if (load->messages)
        exchange_messages(load, (rank + distance) % ranks, (rank + ranks - distance) % ranks);
    if (load->transfers)
        put_and_get_back(load, next);
    if (load->atomics)
        count_up(load, next);
    load->rounds++;
}

void load_close(struct load *load)
{
    int stray;

    if (load->transfers || load->atomics) {
        MPI_Win_unlock_all(load->window.win);
        window_close(&load->window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &stray, MPI_STATUS_IGNORE);
    REQUIRE(!stray, "a message arrived that was not sent, or arrived twice");
    free(load->out);
    free(load->in);
}
