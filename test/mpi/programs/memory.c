/* What applications do to memory that a transport has registered. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"

static char *map_at(void *address, size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0);
    char *memory = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);

    REQUIRE(memory != MAP_FAILED, "cannot map %zu bytes at %p", size, address);
    return memory;
}

/* `out` already holds the message of this sequence number. */
static void swap(const char *out, char *in, size_t size, uint64_t sequence, const char *what)
{
    int peer = partner();

    MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    verify(in, size, seed_of(peer, rank, sequence), what);
}

void check_read_only(long largest)
{
    for (size_t size = largest; size > 0; size /= 16) {
        char *out = map_at(NULL, size), *in = allocate(size);

        fill(out, size, seed_of(rank, partner(), size));
        REQUIRE(mprotect(out, size, PROT_READ) == 0, "mprotect failed");
        swap(out, in, size, size, "a read-only message");
        munmap(out, size);
        free(in);
    }
}

enum release { KEEP, UNMAP, DISCARD, UNMAP_MIDDLE, DISCARD_MIDDLE, RELEASES };

/* Puts new pages behind the same addresses. */
static void replace_pages(char *memory, size_t size, enum release release)
{
    if (release == UNMAP_MIDDLE || release == DISCARD_MIDDLE) {
        size_t page = sysconf(_SC_PAGESIZE);

        memory += size / 2 / page * page;
        size = page;
    }
    if (release == UNMAP || release == UNMAP_MIDDLE) {
        REQUIRE(munmap(memory, size) == 0, "munmap failed");
        map_at(memory, size);
    } else if (release != KEEP) {
        REQUIRE(madvise(memory, size, MADV_DONTNEED) == 0, "madvise failed");
    }
}

void check_remap(long size)
{
    static const char *const names[RELEASES] = {"a fresh buffer", "a remapped buffer",
                                                "a discarded buffer", "a partly remapped buffer",
                                                "a partly discarded buffer"};
    char *out = map_at(NULL, size), *in = map_at(NULL, size);

    for (enum release release = KEEP; release < RELEASES; release++) {
        replace_pages(out, size, release);
        replace_pages(in, size, release);
        fill(out, size, seed_of(rank, partner(), release));
        swap(out, in, size, release, names[release]);
    }
    munmap(out, size);
    munmap(in, size);
}

/* What free() and malloc() do to the top of the heap. */
void check_trim(long size)
{
    int trims = 0;

    for (int round = 0; round < 4; round++) {
        char *memory = sbrk(2 * size);

        REQUIRE((intptr_t)memory != -1, "sbrk failed");
        fill(memory, size, seed_of(rank, partner(), round));
        swap(memory, memory + size, size, round, "a buffer at the top of the heap");
        /* MPI may have allocated behind it. */
        if (sbrk(0) == memory + 2 * size)
            trims += (intptr_t)sbrk(-2 * size) != -1;
    }
    REQUIRE(trims > 1, "the heap could not be shrunk");
}

/* One half of a registered mapping is given back while a send from the other half waits. */
void check_half_released(long size)
{
    char *out = map_at(NULL, 2 * size), *in = map_at(NULL, 2 * size);
    MPI_Request *request = allocate_requests(1);
    int peer = partner();

    fill(out, 2 * size, seed_of(rank, peer, 0));
    swap(out, in, 2 * size, 0, "a whole mapping");

    fill(out, size, seed_of(rank, peer, 1));
    MPI_Isend(out, size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, request);
    replace_pages(out + size, size, UNMAP);
    MPI_Barrier(MPI_COMM_WORLD);
    fill(out + size, size, seed_of(rank, peer, 2));
    swap(out + size, in + size, size, 2, "the remapped half");
    MPI_Recv(in, size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(request, MPI_STATUS_IGNORE);
    verify(in, size, seed_of(peer, rank, 1), "the half that was kept");
    free(request);
    munmap(out, 2 * size);
    munmap(in, 2 * size);
}

/* The hooks change while the buffers are registered, and then their pages do. */
static void remap_after(void (*change_hooks)(void), size_t size)
{
    char *out = map_at(NULL, size), *in = map_at(NULL, size);

    for (int round = 0; round < 3; round++) {
        fill(out, size, seed_of(rank, partner(), round));
        swap(out, in, size, round, "a buffer remapped under other hooks");
        if (round == 0)
            change_hooks();
        replace_pages(out, size, UNMAP);
        replace_pages(in, size, UNMAP);
    }
    munmap(out, size);
    munmap(in, size);
}

static void load_ucx(void)
{
    REQUIRE(dlopen("libucs.so.0", RTLD_NOW), "cannot load UCX: %s", dlerror());
}

void check_late_ucx(long size)
{
    remap_after(load_ucx, size);
}

static char *munmap_code, munmap_before_mpi[32];

static __attribute__((constructor)) void remember_munmap(void)
{
    munmap_code = dlsym(RTLD_NEXT, "munmap");
    memcpy(munmap_before_mpi, munmap_code, sizeof munmap_before_mpi);
}

/* To Open MPI, this is the same as another library's patch. */
static void restore_munmap(void)
{
    size_t offset = (uintptr_t)munmap_code % getpagesize(), size = sizeof munmap_before_mpi;

    REQUIRE(memcmp(munmap_code, munmap_before_mpi, size) != 0, "MPI has not patched munmap");
    REQUIRE(mprotect(munmap_code - offset, offset + size, PROT_READ | PROT_WRITE | PROT_EXEC) == 0,
            "mprotect failed");
    memcpy(munmap_code, munmap_before_mpi, size);
    __builtin___clear_cache(munmap_code, munmap_code + size);
}

void check_lost_hook(long size)
{
    remap_after(restore_munmap, size);
}

/* The child must see its parent's memory, registered or not, and may write to it. */
static _Noreturn void be_child(char *out, size_t size, uint64_t seed)
{
    bool intact = matches(out, size, seed);

    memset(out, 0, size);
    execlp(intact ? "true" : "false", "child", NULL);
    _exit(1);
}

void check_fork(long forks)
{
    const size_t size = 300 * KIB;
    char *out = allocate(size), *in = allocate(size);
    MPI_Request *requests = allocate_requests(2);
    int peer = partner();

    for (long i = 0; i < forks; i++) {
        int status;

        fill(out, size, seed_of(rank, peer, i));
        MPI_Irecv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]);
        pid_t child = fork();
        if (child == 0)
            be_child(out, size, seed_of(rank, peer, i));
        converse(peer, rank < peer, i, MPI_COMM_WORLD);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        verify(in, size, seed_of(peer, rank, i), "a message sent across a fork");
        REQUIRE(child > 0 && waitpid(child, &status, 0) == child, "fork failed");
        REQUIRE(status == 0, "the child ended with status %#x", status);
    }
    free(requests);
    free(out);
    free(in);
}

/* More than a lock limit lets a rank pin at once. */
void check_many_buffers(long count)
{
    /* The gaps keep the registration cache from merging neighbours. */
    const size_t size = MIB, stride = size + 64 * KIB;
    char *out = map_at(NULL, count * stride), *in = map_at(NULL, count * stride);
    MPI_Request *requests = allocate_requests(2 * count);
    int peer = partner();

    for (long i = 0; i < count; i++) {
        fill(out + i * stride, size, seed_of(rank, peer, i));
        MPI_Irecv(in + i * stride, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[2 * i]);
        MPI_Isend(out + i * stride, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
    for (long i = 0; i < count; i++)
        verify(in + i * stride, size, seed_of(peer, rank, i), "a message");
    free(requests);
    munmap(out, count * stride);
    munmap(in, count * stride);
}

/* Freed buffers fill the lock limit, and must make way when eager messages need more memory. */
void check_freed_buffers(long count)
{
    enum { BURST = 64 };
    const size_t size = 132 * KIB /* too long to be copied */, stride = 2 * size;
    char *memory = map_at(NULL, count * stride), *burst = allocate(2 * KIB);
    MPI_Request *requests = allocate_requests(BURST);
    int peer = partner();

    for (long i = 0; i < count; i++)
        MPI_Sendrecv(memory + i * stride, size, MPI_BYTE, peer, 0, memory + i * stride + size, size,
                     MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    munmap(memory, count * stride);

    unsigned long long before = read_counter("pinned");
    for (int i = 0; i < BURST; i++)
        MPI_Isend(burst, KIB, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
    for (int i = 0; i < BURST; i++)
        MPI_Recv(burst + KIB, KIB, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    REQUIRE(read_counter("pinned") < before / 2, "freed buffers are still pinned");
    free(requests);
    free(burst);
}
