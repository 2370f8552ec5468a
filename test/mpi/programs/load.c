#include "load.h"

#include <stdlib.h>
#include <time.h>

enum { BURST = 24, ATOMICS_A_ROUND = 16, LARGEST_EAGER = 12000 };

/* In the window, a counter is followed by room for one transfer. */
enum { COUNTER_AT = 0, TRANSFER_AT = sizeof(int64_t) };

const char *const load_names[LOAD_KINDS] = {"messages", "transfers", "atomics", "locks"};

static bool has_open_epoch(const struct load *load)
{
    return load->has[LOAD_TRANSFERS] || load->has[LOAD_ATOMICS];
}

void load_open(struct load *load)
{
    load->out = allocate(BURST * load->largest);
    load->in = allocate(BURST * load->largest);
    if (has_open_epoch(load)) {
        load->window = window_open(WINDOW_CREATED, TRANSFER_AT + load->largest, load->comm);
        MPI_Win_lock_all(0, load->window.win);
    }
    if (load->has[LOAD_LOCKS])
        load->locked_window = window_open(WINDOW_CREATED, sizeof(int64_t), load->comm);
}

void load_print_stall(const struct load *load, const char *verb, double seconds)
{
    print_line("stall: at %lld, rank %d %s %.1f s in %s with rank %d", (long long)time(NULL), rank,
               verb, seconds, load_names[load->doing], load->peer);
}

static void end_wait(struct load *load, double explained, double *longest)
{
    double now = MPI_Wtime(), stall = now - load->last_completion;

    if (explained > 0 && stall > explained)
        load_print_stall(load, "waited", stall);
    *longest = MAX(*longest, stall);
    load->last_completion = now;
}

void load_note_progress(struct load *load)
{
    end_wait(load, load->explained, &load->longest_stall);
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
                  load->comm, &requests[i]);
        MPI_Isend(message, size, MPI_BYTE, to, i, load->comm, &requests[BURST + i]);
    }
    /* Under threads, Open MPI 4.1's MPI_Waitany can wake with no request complete. */
    for (int i = 0; i < 2 * BURST; i++) {
        MPI_Status status;

        MPI_Wait(&requests[i], &status);
        load_note_progress(load);
        if (i >= BURST)
            continue;
        uint64_t seed = seed_of(from, rank, load->rounds * BURST + i);
        REQUIRE(status.MPI_TAG == i, "message %d came in place of %d", status.MPI_TAG, i);
        verify_count(&status, message_size(load, i, seed));
        verify(load->in + i * load->largest, message_size(load, i, seed), seed, "a message");
        load->checked[LOAD_MESSAGES]++;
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
    load->checked[LOAD_TRANSFERS] += 2;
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
        load->checked[LOAD_ATOMICS]++;
    }
}

/* Only the lock keeps two ranks from counting the same turn. load_close adds up the turns. */
static void take_turn(struct load *load, int owner)
{
    MPI_Win win = load->locked_window.win;
    int64_t turns = -1;

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, owner, 0, win);
    /* A fault can delay each of the holder's three calls, and then this one. */
    end_wait(load, 4 * load->explained, &load->longest_lock_wait);
    MPI_Get(&turns, 1, MPI_INT64_T, owner, 0, 1, MPI_INT64_T, win);
    MPI_Win_flush(owner, win);
    load_note_progress(load);
    turns++;
    MPI_Put(&turns, 1, MPI_INT64_T, owner, 0, 1, MPI_INT64_T, win);
    MPI_Win_unlock(owner, win);
    load_note_progress(load);
    load->checked[LOAD_LOCKS]++;
}

static void verify_turns(const struct load *load)
{
    MPI_Win win = load->locked_window.win;
    int64_t surplus;

    MPI_Barrier(load->comm);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    surplus = *(int64_t *)load->locked_window.memory - (int64_t)load->checked[LOAD_LOCKS];
    MPI_Win_unlock(rank, win);
    MPI_Allreduce(MPI_IN_PLACE, &surplus, 1, MPI_INT64_T, MPI_SUM, load->comm);
    REQUIRE(surplus == 0, "the count of turns at the locks is off by %lld", (long long)surplus);
}

static bool begin(struct load *load, enum load_kind kind)
{
    if (load->has[kind])
        load->doing = kind;
    return load->has[kind];
}

void load_round(struct load *load)
{
    int distance = 1 + load->rounds % (ranks - 1);
    int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks;
    int target = (rank + 1) % ranks, owner = load->rounds % ranks;

    if (load->peer != EVERY_PEER) {
        to = from = target = load->peer;
        owner = load->rounds % 2 ? rank : load->peer;
    }
    if (begin(load, LOAD_MESSAGES))
        exchange_messages(load, to, from);
    if (begin(load, LOAD_TRANSFERS))
        put_and_get_back(load, target);
    if (begin(load, LOAD_ATOMICS))
        count_up(load, target);
    if (begin(load, LOAD_LOCKS))
        take_turn(load, owner);
    load->rounds++;
}

void load_close(struct load *load)
{
    int stray;

    if (has_open_epoch(load)) {
        MPI_Win_unlock_all(load->window.win);
        window_close(&load->window);
    }
    if (load->has[LOAD_LOCKS]) {
        verify_turns(load);
        window_close(&load->locked_window);
    }
    MPI_Barrier(load->comm);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, load->comm, &stray, MPI_STATUS_IGNORE);
    REQUIRE(!stray, "a message arrived that was not sent, or arrived twice");
    free(load->out);
    free(load->in);
}
