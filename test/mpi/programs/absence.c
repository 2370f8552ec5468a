/* Ranks that stay out of MPI, which a transport with no thread must bear. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "checks.h"

enum { INCAST_SLEEP_SECONDS = 2, INCAST_LARGEST = 30 * KIB };
enum { EVENT_SETTLE_MS = 300, EVENT_PATIENCE_SECONDS = 30 };

static size_t incast_size(long sequence)
{
    return sequence % 50 == 49 ? INCAST_LARGEST : sequence * 37 % 2000;
}

static void receive_incast(long messages)
{
    long *received = allocate(ranks * sizeof *received);
    char *buffer = allocate(INCAST_LARGEST);

    sleep(INCAST_SLEEP_SECONDS);
    for (long i = 0; i < messages * (ranks - 1); i++) {
        MPI_Status status;

        MPI_Recv(buffer, INCAST_LARGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                 &status);
        long sequence = received[status.MPI_SOURCE]++;
        REQUIRE(sequence < messages, "rank %d's messages are too many", status.MPI_SOURCE);
        verify_count(&status, incast_size(sequence));
        verify(buffer, incast_size(sequence), seed_of(status.MPI_SOURCE, 0, sequence), "a message");
    }
    free(received);
    free(buffer);
}

void check_incast(long messages)
{
    if (rank == 0) {
        receive_incast(messages);
        return;
    }
    for (long i = 0; i < messages; i++)
        send_checked(incast_size(i), seed_of(rank, 0, i), 0, MPI_COMM_WORLD);
}

void check_late_receiver(long seconds)
{
    int peer = partner();

    if (rank > peer)
        sleep(seconds);
    converse(peer, rank < peer, 0, MPI_COMM_WORLD);
}

/* The sender returns to MPI only when the receiver has had everything. */
static void burst_and_leave(long messages, size_t size)
{
    int peer = partner();
    char flag[32];

    snprintf(flag, sizeof flag, "arrived.%d", MIN(rank, peer));
    for (long i = 0; i < messages; i++) {
        if (rank < peer)
            send_checked(size, seed_of(rank, peer, i), peer, MPI_COMM_WORLD);
        else
            receive_checked(size, seed_of(peer, rank, i), peer, MPI_COMM_WORLD);
    }
    if (rank < peer)
        await_flag(flag);
    else
        raise_flag(flag);
}

void check_absent_sender(long longest_burst)
{
    static const size_t sizes[] = {8, 400, 8 * KIB};

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        burst_and_leave(1, sizes[i]);
        burst_and_leave(longest_burst, sizes[i]);
    }
    burst_and_leave(1, 200 * KIB);
}

static void stay_in_mpi(double seconds)
{
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        poke_mpi();
}

static void await_more_events(unsigned long long before)
{
    for (double end = MPI_Wtime() + EVENT_PATIENCE_SECONDS; read_counter("events") == before;) {
        REQUIRE(MPI_Wtime() < end, "an event was never handled");
        poke_mpi();
    }
}

/* An event that arrives outside MPI waits, so nothing but this thread's progress can handle it. */
static void await_event(void)
{
    stay_in_mpi(EVENT_SETTLE_MS / 1e3);
    unsigned long long before = read_counter("events");

    raise_flag("listening");
    await_flag("caused");
    usleep(EVENT_SETTLE_MS * MILLISECOND);
    REQUIRE(read_counter("events") == before, "an event was handled outside MPI");
    await_more_events(before);
}

void check_events(long events)
{
    converse(partner(), rank < partner(), 0, MPI_COMM_WORLD);
    for (long i = 0; rank == 0 && i < events; i++)
        await_event();
    converse(partner(), rank < partner(), 1, MPI_COMM_WORLD);
}

enum { BACKLOG_SIZE = 256 }; /* small enough that only the window holds the sender back */

static void pile_up(long messages)
{
    char *buffers = allocate(messages * BACKLOG_SIZE);
    MPI_Request *requests = allocate_requests(messages);

    for (long i = 0; i < messages; i++) {
        fill(buffers + i * BACKLOG_SIZE, BACKLOG_SIZE, seed_of(rank, 0, i));
        MPI_Isend(buffers + i * BACKLOG_SIZE, BACKLOG_SIZE, MPI_BYTE, 0, CHECKED_TAG,
                  MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall((int)messages, requests, MPI_STATUSES_IGNORE);
    free(requests);
    free(buffers);
}

/* Rank 0 talks with each other rank, and then computes while their messages pile up. */
void check_backlog(long messages)
{
    for (int peer = 1; peer < ranks; peer++)
        if (rank == 0 || rank == peer)
            converse(rank == 0 ? peer : 0, rank == 0, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank > 0) {
        usleep(EVENT_SETTLE_MS * MILLISECOND);
        pile_up(messages);
        return;
    }
    sleep(INCAST_SLEEP_SECONDS);
    for (int peer = 1; peer < ranks; peer++)
        for (long i = 0; i < messages; i++)
            receive_checked(BACKLOG_SIZE, seed_of(peer, 0, i), peer, MPI_COMM_WORLD);
}

/* Each rank's last act is a send, so it reaches MPI_Finalize with that unacknowledged. */
void check_staggered_exit(long spread_ms)
{
    for (int sender = 0; sender < rank; sender++) {
        usleep(seed_of(sender, rank, getpid()) % (spread_ms * MILLISECOND) / ranks);
        receive_checked(KIB, seed_of(sender, rank, 0), sender, MPI_COMM_WORLD);
    }
    for (int receiver = rank + 1; receiver < ranks; receiver++)
        send_checked(KIB, seed_of(rank, receiver, 0), receiver, MPI_COMM_WORLD);
    usleep(seed_of(rank, rank, getpid()) % (spread_ms * MILLISECOND));
}
