/* lifetime CHECK...: when registrations begin and end, and that giving memory back is harmless. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "exchange.h"

/* Half of it is too long to be copied at first sight. */
enum { SIZE = 512 * KIB };

static char *map(size_t size)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    REQUIRE(memory != MAP_FAILED, "cannot map %zu bytes", size);
    return memory;
}

/* As an allocator does when it splits a freed block, and returns the part that nobody wants. */
static void release_head(void)
{
    MPI_Request *request = allocate_requests(1);
    char *in = map(2 * SIZE);
    int peer = partner();

    for (int unmaps = 0; unmaps < 2; unmaps++) {
        char *out = map(2 * SIZE);

        MPI_Sendrecv(out, 2 * SIZE, MPI_BYTE, peer, 0, in, 2 * SIZE, MPI_BYTE, peer, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        fill(out + SIZE, SIZE, seed_of(rank, peer, unmaps));
        MPI_Isend(out + SIZE, SIZE, MPI_BYTE, peer, 1, MPI_COMM_WORLD, request);
        REQUIRE((unmaps ? munmap(out, SIZE) : madvise(out, SIZE, MADV_DONTNEED)) == 0,
                "cannot release the head");
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Recv(in, SIZE, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(request, MPI_STATUS_IGNORE);
        verify(in, SIZE, seed_of(peer, rank, unmaps), "the tail that was kept");
        munmap(out + (unmaps ? SIZE : 0), unmaps ? SIZE : 2 * SIZE);
    }
    munmap(in, 2 * SIZE);
    free(request);
}

/* Wrong MPI, but common, and other transports forgive it. */
static void free_before_window(void)
{
    char *memory = map(SIZE);
    MPI_Win window;

    MPI_Win_create(memory, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    exchange(memory, SIZE, 0, 0, "a message from a window");
    MPI_Barrier(MPI_COMM_WORLD);
    REQUIRE(munmap(memory, SIZE) == 0 &&
                mmap(memory, SIZE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == memory,
            "cannot replace the window's memory");
    exchange(memory, SIZE, 0, 1, "a message from where a window's memory was");
    munmap(memory, SIZE);
    MPI_Win_free(&window);
}

static void expect_cached(char *memory, const char *what)
{
    exchange(memory, SIZE, 0, 0, what);

    unsigned long long hits = read_counter("cache_hits"), misses = read_counter("cache_misses");
    for (int i = 1; i <= 5; i++)
        exchange(memory, SIZE, 0, i, what);
    REQUIRE(read_counter("cache_misses") == misses && read_counter("cache_hits") > hits,
            "%s was registered again", what);
}

static void reuse(void)
{
    static char zeroed[SIZE], initialized[SIZE] = {1};
    char on_stack[SIZE], *on_heap = allocate(SIZE), *from_mpi;

    MPI_Alloc_mem(SIZE, MPI_INFO_NULL, &from_mpi);
    expect_cached(on_heap, "memory from malloc");
    expect_cached(from_mpi, "memory from MPI_Alloc_mem");
    expect_cached(on_stack, "the stack");
    expect_cached(zeroed, "a static array");
    expect_cached(initialized, "a static array with a value");
    MPI_Free_mem(from_mpi);
    free(on_heap);
}

static void expect_registrations(char *memory, size_t length, unsigned misses, unsigned hits)
{
    unsigned long long misses_before = read_counter("cache_misses");
    unsigned long long hits_before = read_counter("cache_hits");

    exchange(memory, 2 * length, 0, misses + hits, "a middle-sized message");
    REQUIRE(read_counter("cache_misses") == misses_before + misses &&
                read_counter("cache_hits") == hits_before + hits,
            "a message of %zu bytes was not %u misses and %u hits", length, misses, hits);
}

/* New pages at the same address are a first sight again. */
static void copy_at_first_sight(void)
{
    char *memory = map(SIZE);

    for (size_t length = 32 * KIB; length <= 128 * KIB; length *= 2) {
        expect_registrations(memory, length, 0, 0);
        expect_registrations(memory, length, 2, 0);
        expect_registrations(memory, length, 0, 2);
        REQUIRE(madvise(memory, SIZE, MADV_DONTNEED) == 0, "cannot discard the pages");
    }
    expect_registrations(memory, 132 * KIB, 2, 0);
    munmap(memory, SIZE);
}

/* With no further registration to prompt it. */
static void unpin_when_freed(void)
{
    const size_t size = 16 * MIB;
    char *memory = map(size);

    exchange(memory, size, 0, 0, "a large message");
    unsigned long long pinned = read_counter("pinned");
    REQUIRE(pinned > size, "the buffers did not stay registered");
    munmap(memory, size);
    for (int i = 0; i < 100000 && read_counter("pinned") > pinned - size; i++)
        poke_mpi();
    REQUIRE(read_counter("pinned") <= pinned - size, "freed buffers are still pinned");
}

enum { SENDERS = 3, BUFFERS = 96, ROUNDS = 100, BUFFER_SIZE = 272 * KIB };

static struct {
    pthread_mutex_t lock;
    char *memory;
} buffers[BUFFERS];
static atomic_bool is_over;

static void *send_from_many_buffers(void *argument)
{
    int tag = (intptr_t)argument;

    for (int i = 0; i < ROUNDS; i++) {
        int index = (i * SENDERS + tag) % BUFFERS;

        pthread_mutex_lock(&buffers[index].lock);
        exchange(buffers[index].memory, BUFFER_SIZE, tag, i, "a message among evictions");
        if (i % 4 == 0)
            exchange(buffers[index].memory, BUFFER_SIZE, tag, i + 1, "a second message");
        pthread_mutex_unlock(&buffers[index].lock);
    }
    return NULL;
}

/* Gives back cached buffers, and also memory from inside free(), which holds a lock meanwhile. */
static void *release_memory(void *argument UNUSED)
{
    for (unsigned seed = 1; !is_over; usleep(1000)) {
        int index = rand_r(&seed) % BUFFERS;
        void *blocks[8];

        if (pthread_mutex_trylock(&buffers[index].lock) == 0) {
            madvise(buffers[index].memory, BUFFER_SIZE, MADV_DONTNEED);
            pthread_mutex_unlock(&buffers[index].lock);
        }
        for (size_t i = 0; i < ARRAY_LENGTH(blocks); i++)
            blocks[i] = allocate(100 * KIB);
        for (size_t i = 0; i < ARRAY_LENGTH(blocks); i++)
            free(blocks[i]);
    }
    return NULL;
}

/* For a lock limit of 8 MiB, which the senders' buffers exceed. */
static void evict_among_threads(void)
{
    unsigned long long hits = read_counter("cache_hits");
    pthread_t senders[SENDERS], releaser;

    for (int i = 0; i < BUFFERS; i++) {
        pthread_mutex_init(&buffers[i].lock, NULL);
        buffers[i].memory = map(BUFFER_SIZE);
    }
    REQUIRE(pthread_create(&releaser, NULL, release_memory, NULL) == 0, "cannot start a thread");
    for (intptr_t i = 0; i < SENDERS; i++)
        REQUIRE(pthread_create(&senders[i], NULL, send_from_many_buffers, (void *)i) == 0,
                "cannot start a thread");
    for (int i = 0; i < SENDERS; i++)
        pthread_join(senders[i], NULL);
    is_over = true;
    pthread_join(releaser, NULL);
    REQUIRE(read_counter("cache_hits") > hits, "nothing was cached");
    REQUIRE(read_counter("pinned_peak") > 6 * MIB, "the lock limit was never approached");
    for (int i = 0; i < BUFFERS; i++)
        munmap(buffers[i].memory, BUFFER_SIZE);
}

static const struct {
    const char *name;
    void (*run)(void);
} checks[] = {
    {"head-released", release_head},
    {"freed-before-window", free_before_window},
    {"reused", reuse},
    {"first-sight", copy_at_first_sight},
    {"unpinned", unpin_when_freed},
    {"evicted", evict_among_threads},
};

int main(int argc, char **argv)
{
    REQUIRE(argc > 1, "name a check");
    start_mpi(strcmp(argv[1], "evicted") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    for (int i = 1; i < argc; i++) {
        size_t check = 0;

        while (strcmp(checks[check].name, argv[i]) != 0)
            REQUIRE(++check < ARRAY_LENGTH(checks), "no check is named '%s'", argv[i]);
        checks[check].run();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return finish_mpi();
}
