/* Messages between partners: every size, many at once, and scattered in memory. */
#include <stdlib.h>
#include <string.h>

#include "checks.h"

enum {
    GUARD = 16,
    GUARD_BYTE = 0xa5,
    /* Past the ring slot, and any adapter's inline limit. */
    EVERY_SIZE_UP_TO = 544,
    EAGER_LIMIT = 16448,
    /* More than any header of ob1's, which moves a boundary down by its length. */
    HEADER_ROOM = 64,
    /* Several times the transport's window. */
    FLOOD_BATCH = 250,
    FLOOD_LARGEST = 40 * KIB,
};

static void verify_guard(const unsigned char *guard, size_t size)
{
    for (int i = 0; i < GUARD; i++)
        REQUIRE(guard[i] == GUARD_BYTE, "a message of %zu bytes wrote outside its buffer", size);
}

/* Both partners send at once, from and to addresses whose alignment varies with the size. */
static void exchange(size_t size)
{
    int peer = partner();
    unsigned char *out_block = allocate(size + GUARD), *in_block = allocate(size + 3 * GUARD);
    unsigned char *out = out_block + size % 7, *in = in_block + GUARD + size % 5;
    MPI_Status status;

    fill(out, size, seed_of(rank, peer, size));
    memset(in_block, GUARD_BYTE, size + 3 * GUARD);
    MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, in, size + GUARD, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                 &status);
    verify_count(&status, size);
    verify(in, size, seed_of(peer, rank, size), "a message");
    verify_guard(in - GUARD, size);
    verify_guard(in + size, size);
    free(out_block);
    free(in_block);
}

static void exchange_range(size_t smallest, size_t largest, size_t limit)
{
    for (size_t size = smallest; size <= MIN(largest, limit); size++)
        exchange(size);
}

void check_sizes(long largest)
{
    exchange_range(0, EVERY_SIZE_UP_TO, largest);
    exchange_range(EAGER_LIMIT - HEADER_ROOM, EAGER_LIMIT + 1, largest);
    for (size_t size = KIB; size <= (size_t)largest; size *= 2) {
        exchange_range(size - 1, size + 1, largest);
        exchange_range(size + size / 2 + 3, size + size / 2 + 3, largest);
    }
}

/* Mostly small, with eager and large ones between them that take other paths. */
static size_t flood_size(long sequence)
{
    if (sequence % 499 == 498)
        return FLOOD_LARGEST;
    return sequence % 23 == 22 ? 400 + sequence % 3001 : sequence % 101;
}

static void flood_batch(long first, int count, char *out, char *in)
{
    MPI_Request *requests = allocate_requests(2 * count);
    MPI_Status statuses[2 * FLOOD_BATCH];
    int peer = partner();

    for (int i = 0; i < count; i++) {
        char *message = out + i * FLOOD_LARGEST;
        size_t size = flood_size(first + i);

        fill(message, size, seed_of(rank, peer, first + i));
        MPI_Isend(message, size, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[count + i]);
    }
    for (int i = 0; i < count; i++)
        MPI_Irecv(in + i * FLOOD_LARGEST, FLOOD_LARGEST, MPI_BYTE, peer, MPI_ANY_TAG,
                  MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(2 * count, requests, statuses);
    free(requests);

    for (int i = 0; i < count; i++) {
        size_t size = flood_size(first + i);

        REQUIRE(statuses[i].MPI_TAG == i, "message %ld came out of order", first + i);
        verify_count(&statuses[i], size);
        verify(in + i * FLOOD_LARGEST, size, seed_of(peer, rank, first + i), "a message");
    }
}

void check_flood(long messages)
{
    char *out = allocate(FLOOD_BATCH * FLOOD_LARGEST), *in = allocate(FLOOD_BATCH * FLOOD_LARGEST);

    for (long first = 0; first < messages; first += FLOOD_BATCH)
        flood_batch(first, MIN(FLOOD_BATCH, messages - first), out, in);
    free(out);
    free(in);
}

/* Blocks of three integers, `stride` apart; a stride of three is contiguous. */
static void exchange_strided(int blocks, int send_stride, int receive_stride)
{
    enum { BLOCK = 3, UNTOUCHED = -1 };
    int peer = partner(), *out = allocate(sizeof(int) * blocks * send_stride);
    int *in = allocate(sizeof(int) * blocks * receive_stride);
    MPI_Datatype send_type, receive_type;

    for (int i = 0; i < blocks * send_stride; i++)
        out[i] = i * ranks + rank;
    for (int i = 0; i < blocks * receive_stride; i++)
        in[i] = UNTOUCHED;
    MPI_Type_vector(blocks, BLOCK, send_stride, MPI_INT, &send_type);
    MPI_Type_vector(blocks, BLOCK, receive_stride, MPI_INT, &receive_type);
    MPI_Type_commit(&send_type);
    MPI_Type_commit(&receive_type);
    MPI_Sendrecv(out, 1, send_type, peer, 0, in, 1, receive_type, peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);

    for (int i = 0; i < blocks * receive_stride; i++) {
        int within = i % receive_stride, source = i / receive_stride * send_stride + within;

        REQUIRE(in[i] == (within < BLOCK ? source * ranks + peer : UNTOUCHED),
                "element %d of %d blocks is wrong, at strides %d and %d", i, blocks, send_stride,
                receive_stride);
    }
    MPI_Type_free(&send_type);
    MPI_Type_free(&receive_type);
    free(out);
    free(in);
}

void check_datatypes(long most_blocks)
{
    for (int blocks = most_blocks; blocks > 0; blocks /= 5) {
        exchange_strided(blocks, 5, 3);
        exchange_strided(blocks, 3, 7);
        exchange_strided(blocks, 4, 5);
    }
}

void check_huge(long mebibytes)
{
    size_t size = (size_t)mebibytes * MIB;
    int peer = partner();
    char *buffer = allocate(size);
    MPI_Datatype mebibyte;

    MPI_Type_contiguous(MIB, MPI_BYTE, &mebibyte);
    MPI_Type_commit(&mebibyte);
    if (rank < peer) {
        fill(buffer, size, seed_of(rank, peer, size));
        MPI_Send(buffer, mebibytes, mebibyte, peer, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, mebibytes, mebibyte, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify(buffer, size, seed_of(peer, rank, size), "a message");
    }
    MPI_Type_free(&mebibyte);
    free(buffer);
}
