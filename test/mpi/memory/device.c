/* device CHECK...: buffers on the fake accelerator, between two ranks. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fake_device.h"
#include "support.h"

enum place { HOST, DEVICE, MANAGED, PLACES };

struct buffer {
    char *for_mpi, *for_us;
    const char *name;
};

/* Inline, eager, through osc/rdma's own buffer, and in one chunk, just over one, and several. */
static const size_t sizes[] = {1, 8, 200, 4000, 16 * KIB, 60000, MIB, MIB + 1, 3 * MIB + 5};
enum { LARGEST = 4 * MIB, GUARD = 0x5a };

static struct fake_device *device;
static char *host;

/* At an odd address, with a guard byte on each side. */
static struct buffer prepare(enum place place, size_t size)
{
    const struct buffer buffers[] = {{host, host, "host memory"},
                                     {device->memory, device->view, "device memory"},
                                     {device->managed, device->managed, "managed memory"}};
    struct buffer buffer = buffers[place];

    /* As a driver does, behind the C library's back. */
    if (place == MANAGED)
        syscall(SYS_madvise, device->managed, (long)DEVICE_SIZE, (long)MADV_DONTNEED);
    memset(buffer.for_us, GUARD, size + 2);
    return (struct buffer){buffer.for_mpi + 1, buffer.for_us + 1, buffer.name};
}

static void verify_buffer(struct buffer buffer, size_t size, uint64_t seed)
{
    verify(buffer.for_us, size, seed, buffer.name);
    REQUIRE(buffer.for_us[-1] == GUARD && buffer.for_us[size] == GUARD, "%s was overrun",
            buffer.name);
}

static void pass_message(enum place from, enum place to, size_t size)
{
    struct buffer buffer = prepare(rank == 0 ? from : to, size);
    uint64_t seed = seed_of(from, to, size);

    if (rank == 0) {
        fill(buffer.for_us, size, seed);
        MPI_Send(buffer.for_mpi, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer.for_mpi, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify_buffer(buffer, size, seed);
    }
}

static void check_messages(void)
{
    for (enum place from = 0; from < PLACES; from++)
        for (enum place to = 0; to < PLACES; to++)
            for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
                pass_message(from, to, sizes[i]);
}

static void check_many_in_flight(void)
{
    enum { COUNT = 12, SIZE = MIB + 4 * KIB };
    MPI_Request *requests = allocate_requests(COUNT);

    for (int i = 0; i < COUNT; i++) {
        if (rank == 0) {
            fill(host + i * SIZE, SIZE, i);
            MPI_Isend(host + i * SIZE, SIZE, MPI_BYTE, 1, i, MPI_COMM_WORLD, &requests[i]);
        } else {
            MPI_Irecv(device->memory + i * SIZE, SIZE, MPI_BYTE, 0, i, MPI_COMM_WORLD,
                      &requests[i]);
        }
    }
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; rank == 1 && i < COUNT; i++)
        verify(device->view + i * SIZE, SIZE, i, "one of many messages");
    free(requests);
}

static void put_and_get(MPI_Win window, char *exposed, enum place place, size_t size)
{
    struct buffer buffer = prepare(place, size);
    int peer = partner();

    fill(buffer.for_us, size, seed_of(rank, place, size));
    MPI_Win_fence(0, window);
    MPI_Put(buffer.for_mpi, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    verify(exposed, size, seed_of(peer, place, size), "a put");

    buffer = prepare(place, size);
    MPI_Win_fence(0, window);
    MPI_Get(buffer.for_mpi, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    verify_buffer(buffer, size, seed_of(rank, place, size));
}

static void do_atomics(MPI_Win window, char *exposed)
{
    int64_t *words = (int64_t *)device->view, *on_device = (int64_t *)device->memory;
    const int64_t operands[] = {5, 15, 40};

    *(int64_t *)exposed = 10;
    memcpy(words, operands, sizeof operands);
    MPI_Win_fence(0, window);
    MPI_Fetch_and_op(&on_device[0], &on_device[3], MPI_INT64_T, partner(), 0, MPI_SUM, window);
    MPI_Win_fence(0, window);
    MPI_Compare_and_swap(&on_device[2], &on_device[1], &on_device[4], MPI_INT64_T, partner(), 0,
                         window);
    MPI_Win_fence(0, window);
    REQUIRE(words[3] == 10 && words[4] == 15 && *(int64_t *)exposed == 40,
            "atomics on operands in device memory gave wrong values");
}

static void check_one_sided(void)
{
    char *exposed = allocate(LARGEST);
    MPI_Win window;

    MPI_Win_create(exposed, LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (enum place place = 0; place < PLACES; place++)
        for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
            put_and_get(window, exposed, place, sizes[i]);
    do_atomics(window, exposed);
    MPI_Win_free(&window);
    free(exposed);
}

static void check_window_refused(void)
{
    MPI_Win window;

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    REQUIRE(MPI_Win_create(device->memory, MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window) !=
                MPI_SUCCESS,
            "a window on device memory was accepted");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Ends the job. */
static void check_failed_copy(void)
{
    device->copies_fail = true;
    pass_message(HOST, DEVICE, MIB);
}

/* Under ULFM: rank 0 announces a large message and dies, and rank 1 must live on. */
static void check_dead_sender(void)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    converse(partner(), rank == 0, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Isend(host, LARGEST, MPI_BYTE, 1, 0, MPI_COMM_WORLD, allocate_requests(1));
        raise_flag("announced");
        raise(SIGKILL);
    }
    await_flag("announced");
    usleep(200000);
    REQUIRE(MPI_Recv(device->memory, LARGEST, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) !=
                MPI_SUCCESS,
            "a message came from a dead rank");
    for (double end = MPI_Wtime() + 0.5; MPI_Wtime() < end;)
        poke_mpi();
    print_line("device: survived");
}

static const struct {
    const char *name;
    void (*run)(void);
} checks[] = {
    {"messages", check_messages},       {"many-in-flight", check_many_in_flight},
    {"one-sided", check_one_sided},     {"window-refused", check_window_refused},
    {"failed-copy", check_failed_copy}, {"dead-sender", check_dead_sender},
};

int main(int argc, char **argv)
{
    start_mpi(MPI_THREAD_SINGLE);
    device = dlsym(RTLD_DEFAULT, "fake_device");
    REQUIRE(device && device->memory, "Open MPI has not chosen the fake accelerator");
    REQUIRE(argc > 1 && ranks == 2, "name a check, and start two ranks");
    host = allocate(DEVICE_SIZE);
    for (int i = 1; i < argc; i++) {
        size_t check = 0;

        while (strcmp(checks[check].name, argv[i]) != 0)
            REQUIRE(++check < ARRAY_LENGTH(checks), "no check is named '%s'", argv[i]);
        checks[check].run();
    }
    free(host);
    return finish_mpi();
}
