/* Requests that are cancelled, freed or left alone, and the parts of MPI that are built on them. */
#include <stdio.h>
#include <stdlib.h>

#include "checks.h"
#include "payload.h"

enum { TAG = 5, LAST_TAG };

static void expect_cancelled(MPI_Request *request, bool wanted)
{
    MPI_Status status;
    int is_cancelled;

    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    REQUIRE(!!is_cancelled == wanted, "a receive was%s cancelled", wanted ? " not" : "");
}

/* The message passes the cancelled receives, and its own can no longer be cancelled. */
static void cancel_receives(struct pair pair, long size)
{
    struct payload out = payload_new(size, false), in = payload_new(size, false);
    MPI_Request *requests = allocate_requests(4);

    payload_fill(&out, rank);
    MPI_Irecv(NULL, 0, MPI_BYTE, pair.from, TAG, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[1]);
    MPI_Recv_init(BUFFER_OF(in), pair.from, TAG, MPI_COMM_WORLD, &requests[2]);
    MPI_Start(&requests[2]);
    for (int i = 0; i < 3; i++)
        expect_cancelled(&requests[(i + 1) % 3], true);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Isend(BUFFER_OF(out), pair.to, TAG, MPI_COMM_WORLD, &requests[3]);
    MPI_Probe(pair.from, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Start(&requests[2]);
    expect_cancelled(&requests[2], false);
    payload_verify(&in, size, pair.from);
    MPI_Wait(&requests[3], MPI_STATUS_IGNORE);
    MPI_Request_free(&requests[2]);
    free(requests);
    payload_free(&out);
    payload_free(&in);
}

/* One request, the datatypes and the communicator all go before the message has moved. */
static void free_early(struct pair pair, long size, bool frees_send)
{
    struct payload out = payload_new(size, true), in = payload_new(size, true);
    MPI_Request *requests = allocate_requests(2);
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    payload_fill(&out, rank);
    MPI_Irecv(BUFFER_OF(in), pair.from, TAG, comm, &requests[0]);
    MPI_Type_free(&in.type);
    if (!frees_send)
        MPI_Request_free(&requests[0]);
    MPI_Issend(BUFFER_OF(out), pair.to, TAG, comm, &requests[1]);
    MPI_Type_free(&out.type);
    if (frees_send)
        MPI_Request_free(&requests[1]);
    MPI_Comm_free(&comm);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    /* Every transport that the tests use delivers this after the data. */
    MPI_Sendrecv(NULL, 0, MPI_BYTE, pair.to, LAST_TAG, NULL, 0, MPI_BYTE, pair.from, LAST_TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    payload_verify(&in, size, pair.from);
    free(requests);
    payload_free(&out);
    payload_free(&in);
}

static void cancel_and_free(struct pair pair, long largest)
{
    const long sizes[] = {8, largest / PAYLOAD_BLOCK * PAYLOAD_BLOCK};

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        cancel_receives(pair, sizes[i]);
        free_early(pair, sizes[i], true);
        free_early(pair, sizes[i], false);
    }
}

void check_requests(long largest)
{
    with_each_pair(cancel_and_free, largest);
}

void check_overlap(long size)
{
    MPI_Request *request = allocate_requests(1);
    char *buffer = allocate(size), flag[32];
    int peer = partner();

    snprintf(flag, sizeof flag, "fetched.%d", MIN(rank, peer));
    converse(peer, rank < peer, 0, MPI_COMM_WORLD);
    if (rank < peer) {
        fill(buffer, size, seed_of(rank, peer, size));
        MPI_Isend(buffer, (int)size, MPI_BYTE, peer, CHECKED_TAG, MPI_COMM_WORLD, request);
        await_flag(flag);
        MPI_Wait(request, MPI_STATUS_IGNORE);
    } else {
        receive_checked(size, seed_of(peer, rank, size), peer, MPI_COMM_WORLD);
        raise_flag(flag);
    }
    free(buffer);
    free(request);
}

/* The groups differ in size, so a rank's number means something else on the other side. */
static void talk_between_groups(long round)
{
    MPI_Comm side, both, merged;
    int sum, remote_size, own_rank;

    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, -rank, &side);
    MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, rank == 0 ? ranks - 1 : 0, TAG, &both);
    MPI_Comm_remote_size(both, &remote_size);
    MPI_Comm_rank(both, &own_rank);
    for (int peer = 0; peer < remote_size; peer++)
        converse(peer, rank == 0, round + (rank == 0 ? peer : own_rank), both);
    MPI_Intercomm_merge(both, rank != 0, &merged);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, merged);
    REQUIRE(sum == ranks * (ranks - 1) / 2, "the merged ranks add up to %d", sum);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&both);
    MPI_Comm_free(&side);
}

void check_groups(long rounds)
{
    for (long round = 0; round < rounds; round++)
        talk_between_groups(round);
}

void check_file(long size)
{
    char *buffer = allocate(size);
    int next = (rank + 1) % ranks;
    MPI_File file;

    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, "mpi-check.data",
                  MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    fill(buffer, size, seed_of(rank, 0, size));
    MPI_File_write_at_all(file, rank * size, buffer, (int)size, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_sync(file);
    MPI_File_read_at_all(file, next * size, buffer, (int)size, MPI_BYTE, MPI_STATUS_IGNORE);
    verify(buffer, size, seed_of(next, 0, size), "a part of a file");
    MPI_File_close(&file);
    free(buffer);
}

#if OMPI_MAJOR_VERSION >= 5

void check_partitions(long size)
{
    enum { PARTS = 4, ROUNDS = 3 };
    MPI_Request *request = allocate_requests(1);
    char *buffer = allocate(PARTS * size);
    int peer = partner();

    if (rank < peer)
        MPI_Psend_init(buffer, PARTS, size, MPI_BYTE, peer, TAG, MPI_COMM_WORLD, MPI_INFO_NULL,
                       request);
    else
        MPI_Precv_init(buffer, PARTS, size, MPI_BYTE, peer, TAG, MPI_COMM_WORLD, MPI_INFO_NULL,
                       request);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Start(request);
        for (int part = PARTS - 1; rank < peer && part >= 0; part--) {
            fill(buffer + part * size, size, seed_of(part, 0, round));
            MPI_Pready(part, *request);
        }
        MPI_Wait(request, MPI_STATUS_IGNORE);
        for (int part = 0; part < PARTS; part++)
            verify(buffer + part * size, size, seed_of(part, 0, round), "a partition");
    }
    MPI_Request_free(request);
    free(request);
    free(buffer);
}

#else

void check_partitions(long size UNUSED)
{
    fail("this MPI has no partitioned calls");
}

#endif
