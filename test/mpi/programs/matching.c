/* Which receive gets which message: wildcards, order, probes, and long queues. */
#include <pthread.h>
#include <stdlib.h>

#include "checks.h"

enum { TAGS = 4, LARGEST = 70 * KIB, THREADS = 4 };
enum way { RECV, IRECV, PROBE, IPROBE, MPROBE, IMPROBE, WAYS };

/* Both ends work out the tag and the size of each message from its place in the stream. */
static int tag_of(int sender, int receiver, long index)
{
    return (int)(seed_of(sender, receiver, index) % TAGS);
}

static size_t size_of(int sender, int receiver, long index)
{
    uint64_t draw = seed_of(sender, receiver, index) / TAGS;

    return draw / 16 % (draw % 16 ? 200 : LARGEST);
}

static void receive_by(enum way way, int source, int tag, MPI_Comm comm, void *buffer,
                       MPI_Status *status)
{
    MPI_Request *request = allocate_requests(1);
    MPI_Message message;
    MPI_Status probed = {0};
    int is_found = false, count;

    if (way == PROBE)
        MPI_Probe(source, tag, comm, &probed);
    else if (way == MPROBE)
        MPI_Mprobe(source, tag, comm, &message, &probed);
    while (way == IPROBE && !is_found)
        MPI_Iprobe(source, tag, comm, &is_found, &probed);
    while (way == IMPROBE && !is_found)
        MPI_Improbe(source, tag, comm, &is_found, &message, &probed);

    if (way == RECV)
        MPI_Recv(buffer, LARGEST, MPI_BYTE, source, tag, comm, status);
    else if (way == IRECV)
        MPI_Irecv(buffer, LARGEST, MPI_BYTE, source, tag, comm, request);
    else if (way == MPROBE)
        MPI_Mrecv(buffer, LARGEST, MPI_BYTE, &message, status);
    else if (way == IMPROBE)
        MPI_Imrecv(buffer, LARGEST, MPI_BYTE, &message, request);
    else
        MPI_Recv(buffer, LARGEST, MPI_BYTE, probed.MPI_SOURCE, probed.MPI_TAG, comm, status);
    if (way == IRECV || way == IMPROBE)
        MPI_Wait(request, status);
    free(request);
    if (way < PROBE)
        return;
    MPI_Get_count(&probed, MPI_BYTE, &count);
    verify_count(status, count);
    REQUIRE(probed.MPI_SOURCE == status->MPI_SOURCE && probed.MPI_TAG == status->MPI_TAG,
            "a probe and its receive found different messages");
}

/* Each receive is drawn so that it fits some message. It must get its source's oldest that fits. */
static void receive_all(long each, MPI_Comm comm)
{
    long total = each * ranks;
    bool *is_received = allocate(total);
    char *buffer = allocate(LARGEST);

    for (long step = 0; step < total; step++) {
        uint64_t draw = seed_of(rank, -1, step);
        long aim = (long)(draw / 64 % total), oldest = 0;
        MPI_Status status;

        while (is_received[aim])
            aim = (aim + 1) % total;

        int source = draw & 1 ? MPI_ANY_SOURCE : (int)(aim / each);
        int tag = draw & 2 ? MPI_ANY_TAG : tag_of((int)(aim / each), rank, aim % each);
        receive_by(draw / 4 % WAYS, source, tag, comm, buffer, &status);

        int sender = status.MPI_SOURCE;
        REQUIRE(source == MPI_ANY_SOURCE || source == sender, "rank %d's message came", sender);
        while (oldest < each && (is_received[sender * each + oldest] ||
                                 (tag != MPI_ANY_TAG && tag != tag_of(sender, rank, oldest))))
            oldest++;
        REQUIRE(oldest < each && status.MPI_TAG == tag_of(sender, rank, oldest),
                "rank %d's message with tag %d came out of turn", sender, status.MPI_TAG);
        verify_count(&status, size_of(sender, rank, oldest));
        verify(buffer, size_of(sender, rank, oldest), seed_of(sender, rank, oldest), "a message");
        is_received[sender * each + oldest] = true;
    }
    free(is_received);
    free(buffer);
}

/* A collective is under way meanwhile, whose messages no wildcard may take. */
static void shuffle(long each, MPI_Comm comm)
{
    long total = each * ranks;
    MPI_Request *requests = allocate_requests(total + 1);
    char **buffers = allocate(total * sizeof *buffers);

    MPI_Ibarrier(comm, &requests[total]);
    for (long i = 0; i < total; i++) {
        int to = (int)(i % ranks);
        size_t size = size_of(rank, to, i / ranks);

        buffers[i] = allocate(size);
        fill(buffers[i], size, seed_of(rank, to, i / ranks));
        (i % 7 ? MPI_Isend : MPI_Issend)(buffers[i], (int)size, MPI_BYTE, to,
                                         tag_of(rank, to, i / ranks), comm, &requests[i]);
    }
    receive_all(each, comm);
    MPI_Waitall((int)total + 1, requests, MPI_STATUSES_IGNORE);
    for (long i = 0; i < total; i++)
        free(buffers[i]);
    free(buffers);
    free(requests);
    MPI_Barrier(comm);
}

/* All of these receives fit all of the messages, so they must be served in the order posted. */
static void serve_in_order(long count)
{
    MPI_Request *requests = allocate_requests(count);
    long *words = allocate(count * sizeof *words);

    for (long i = 0; i < count; i++) {
        uint64_t draw = seed_of(rank, -2, i);

        MPI_Irecv(&words[i], 1, MPI_LONG, draw & 1 ? MPI_ANY_SOURCE : (rank + ranks - 1) % ranks,
                  draw & 2 ? MPI_ANY_TAG : 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (long i = 0; i < count; i++)
        MPI_Send(&i, 1, MPI_LONG, (rank + 1) % ranks, 0, MPI_COMM_WORLD);
    MPI_Waitall((int)count, requests, MPI_STATUSES_IGNORE);
    for (long i = 0; i < count; i++)
        REQUIRE(words[i] == i, "receive %ld got message %ld", i, words[i]);
    free(words);
    free(requests);
}

void check_matching(long each)
{
    shuffle(each, MPI_COMM_WORLD);
    serve_in_order(each);
}

struct worker {
    pthread_t thread;
    MPI_Comm own;
    long each, sum;
};

/* The threads share one stream by matched probes, and then each makes and frees communicators. */
static void *compete(void *argument)
{
    struct worker *worker = argument;
    MPI_Request *request = allocate_requests(1);
    MPI_Message message;
    MPI_Comm comm;

    for (long i = 0, word; i < worker->each; i++) {
        MPI_Issend(&i, 1, MPI_LONG, (rank + 1) % ranks, 0, MPI_COMM_WORLD, request);
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&word, 1, MPI_LONG, &message, MPI_STATUS_IGNORE);
        MPI_Wait(request, MPI_STATUS_IGNORE);
        worker->sum += word;
    }
    for (int i = 0; i < 2; i++) {
        MPI_Comm_dup(worker->own, &comm);
        shuffle(worker->each / 4 + 1, comm);
        MPI_Comm_free(&comm);
    }
    free(request);
    return NULL;
}

void check_rivals(long each)
{
    struct worker workers[THREADS] = {0};
    long sum = 0;

    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].own);
    for (int i = 0; i < THREADS; i++) {
        workers[i].each = each;
        REQUIRE(pthread_create(&workers[i].thread, NULL, compete, &workers[i]) == 0,
                "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        MPI_Comm_free(&workers[i].own);
        sum += workers[i].sum;
    }
    REQUIRE(sum == THREADS * each * (each - 1) / 2, "the threads' messages add up to %ld", sum);
}

/* The sends pile up while the receiver is outside MPI, and then as its unexpected messages. */
void check_pile(long count)
{
    long *words = allocate(count * sizeof *words);
    MPI_Request *requests = allocate_requests(count);

    for (long i = 0; rank == 0 && i < count; i++) {
        words[i] = i;
        MPI_Isend(&words[i], 1, MPI_LONG, 1, i == count - 1, MPI_COMM_WORLD, &requests[i]);
    }
    if (rank == 0) {
        raise_flag("piled");
        MPI_Waitall((int)count, requests, MPI_STATUSES_IGNORE);
    } else if (rank == 1) {
        await_flag("piled");
        MPI_Probe(0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (long i = 0; i < count; i++) {
            MPI_Recv(words, 1, MPI_LONG, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            REQUIRE(*words == i, "message %ld came in place of %ld", *words, i);
        }
    }
    free(requests);
    free(words);
}
