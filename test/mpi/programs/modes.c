/* Every send mode and kind of call, and truncation, between every two ranks. */
#include <stdlib.h>

#include "checks.h"
#include "payload.h"

enum mode { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };
enum call { BLOCKING, NONBLOCKING, PERSISTENT, CALLS };
enum { TAG = 3, SPARE = 64, POKES = 20, GAPS_IN_SEND = 1, GAPS_IN_RECEIVE = 2, LAYOUTS = 4 };

typedef int send_function(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int post_function(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static send_function *const sends[MODES] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
static post_function *const posts[CALLS][MODES] = {
    [NONBLOCKING] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend},
    [PERSISTENT] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init},
};

/* Beyond the eager limits of self, shared memory and verbs in turn. 1 stands for the largest. */
static const size_t sizes[] = {0, 12, 2000, 6000, 20000, 1};

static size_t size_at(size_t index, long largest)
{
    return sizes[index] == 1 ? (size_t)largest / PAYLOAD_BLOCK * PAYLOAD_BLOCK : sizes[index];
}

static void expect_status(const MPI_Status *status, int source, size_t size)
{
    REQUIRE(status->MPI_SOURCE == source && status->MPI_TAG == TAG,
            "a status has source %d and tag %d", status->MPI_SOURCE, status->MPI_TAG);
    verify_count(status, size);
}

/* The first round's receive is early. The second's is late, where the send allows that. */
static void pass(struct pair pair, enum mode mode, enum call call, size_t size, int layout)
{
    struct payload out = payload_new(size, layout & GAPS_IN_SEND);
    struct payload in = payload_new(size + SPARE, layout & GAPS_IN_RECEIVE);
    MPI_Request *requests = allocate_requests(2), *send = requests, *receive = requests + 1;
    MPI_Status status;

    *send = MPI_REQUEST_NULL;
    MPI_Recv_init(BUFFER_OF(in), pair.from, TAG, MPI_COMM_WORLD, receive);
    if (call == PERSISTENT)
        posts[call][mode](BUFFER_OF(out), pair.to, TAG, MPI_COMM_WORLD, send);
    for (int round = 0; round < 2; round++) {
        bool is_late = round == 1 && mode != READY && (call != BLOCKING || mode == BUFFERED);

        payload_fill(&out, seed_of(rank, pair.to, size + round));
        if (!is_late) {
            MPI_Start(receive);
            MPI_Sendrecv(NULL, 0, MPI_BYTE, pair.from, 0, NULL, 0, MPI_BYTE, pair.to, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        if (call == BLOCKING)
            sends[mode](BUFFER_OF(out), pair.to, TAG, MPI_COMM_WORLD);
        else if (call == NONBLOCKING)
            posts[call][mode](BUFFER_OF(out), pair.to, TAG, MPI_COMM_WORLD, send);
        else
            MPI_Start(send);
        /* A buffered send needs no receive, and then no longer its data. */
        if (mode == BUFFERED) {
            MPI_Wait(send, MPI_STATUS_IGNORE);
            payload_fill(&out, 0);
        }
        if (is_late) {
            MPI_Probe(pair.from, TAG, MPI_COMM_WORLD, &status);
            expect_status(&status, pair.from, size);
            MPI_Start(receive);
        }
        MPI_Wait(receive, &status);
        MPI_Wait(send, MPI_STATUS_IGNORE);
        expect_status(&status, pair.from, size);
        payload_verify(&in, size, seed_of(pair.from, rank, size + round));
    }
    if (call == PERSISTENT)
        MPI_Request_free(send);
    MPI_Request_free(receive);
    free(requests);
    payload_free(&out);
    payload_free(&in);
}

static void synchronous_send_waits(struct pair pair)
{
    MPI_Request *request = allocate_requests(1);
    int word = rank, got, is_complete = false;

    MPI_Issend(&word, 1, MPI_INT, pair.to, TAG, MPI_COMM_WORLD, request);
    MPI_Probe(pair.from, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < POKES && !is_complete; i++)
        MPI_Test(request, &is_complete, MPI_STATUS_IGNORE);
    REQUIRE(!is_complete, "a synchronous send ended before its receive began");
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Recv(&got, 1, MPI_INT, pair.from, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(request, MPI_STATUS_IGNORE);
    free(request);
}

/* The layouts take turns, so that each meets each size, mode and call without a full product. */
static void pass_in_each_mode(struct pair pair, long largest)
{
    int room = 4 * ((int)MAX(largest, 20000) + MPI_BSEND_OVERHEAD);
    void *buffer = allocate(room);

    for (enum mode mode = 0; mode < MODES; mode++) {
        for (enum call call = 0; call < CALLS; call++) {
            MPI_Buffer_attach(buffer, room);
            for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
                pass(pair, mode, call, size_at(i, largest), (int)(mode + call + i) % LAYOUTS);
            MPI_Buffer_detach(&buffer, &room);
        }
    }
    free(buffer);
    synchronous_send_waits(pair);
}

void check_modes(long largest)
{
    with_each_pair(pass_in_each_mode, largest);
}

static void expect_class(int error, int wanted)
{
    int class;

    MPI_Error_class(error, &class);
    REQUIRE(class == wanted, "a call gave the error class %d, not %d", class, wanted);
}

static void truncate_one(struct pair pair, MPI_Comm comm, size_t size, size_t room, int layout)
{
    struct payload out = payload_new(size, layout & GAPS_IN_SEND);
    struct payload in = payload_new(room, layout & GAPS_IN_RECEIVE);
    MPI_Request *requests = allocate_requests(2);

    payload_fill(&out, size);
    MPI_Irecv(BUFFER_OF(in), pair.from, TAG, comm, &requests[1]);
    MPI_Send(BUFFER_OF(out), pair.to, TAG, comm);
    expect_class(MPI_Wait(&requests[1], MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    payload_verify(&in, room, size);

    MPI_Isend(BUFFER_OF(out), pair.to, TAG, comm, &requests[0]);
    MPI_Probe(pair.from, TAG, comm, MPI_STATUS_IGNORE);
    expect_class(MPI_Recv(BUFFER_OF(in), pair.from, TAG, comm, MPI_STATUS_IGNORE),
                 MPI_ERR_TRUNCATE);
    payload_verify(&in, room, size);
    expect_class(MPI_Wait(&requests[0], MPI_STATUS_IGNORE), MPI_SUCCESS);
    free(requests);
    payload_free(&out);
    payload_free(&in);
}

static void truncate_each(struct pair pair, long largest)
{
    MPI_Comm comm;
    struct payload unbuffered = payload_new(MIB, false);

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    /* A refused send must leave no hole in the order of those that follow. */
    expect_class(MPI_Bsend(BUFFER_OF(unbuffered), pair.to, TAG, comm), MPI_ERR_BUFFER);
    for (size_t i = 1; i < ARRAY_LENGTH(sizes); i++) {
        size_t size = size_at(i, largest);

        for (int layout = 0; layout < LAYOUTS; layout++) {
            truncate_one(pair, comm, size, size - PAYLOAD_BLOCK, layout);
            truncate_one(pair, comm, size, layout % 2 ? 0 : size / 8 * PAYLOAD_BLOCK, layout);
        }
    }
    payload_free(&unbuffered);
    MPI_Comm_free(&comm);
}

void check_truncation(long largest)
{
    with_each_pair(truncate_each, largest);
}
