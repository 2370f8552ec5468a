/*
 * Times MPI operations, over any transport. Rank 0 prints lines of "NAME VALUE"; timings.py runs
 * it.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "slices.h"
#include "window.h"

enum { LARGEST = 4 * MIB, IN_FLIGHT = 32, THREADS = 8, FRESH_ROUNDS = 4 };

static const double SLICE_SECONDS = 0.003;

struct work {
    char *out, *in;
    int size, tag;
    long thread_rounds;
    void (*thread_step)(const struct work *work);
    struct window window;
};

typedef void step_function(const struct work *work);

static double time_steps(step_function *step, const struct work *work, long steps)
{
    double start = MPI_Wtime();

    for (long i = 0; i < steps; i++)
        step(work);
    return (MPI_Wtime() - start) / steps;
}

/* Microseconds a step. The first runs warm up, and show how many steps fill a slice. */
static double measure(step_function *step, const struct work *work)
{
    double seconds[SLICES];
    long steps = 1;

    for (int run = 0; run < 3; run++) {
        steps = 1 + SLICE_SECONDS / time_steps(step, work, steps);
        MPI_Bcast(&steps, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    }
    for (int slice = 0; slice < SLICES; slice++) {
        MPI_Barrier(MPI_COMM_WORLD);
        time_steps(step, work, 1 + steps / 4);
        seconds[slice] = time_steps(step, work, steps);
    }
    return median_time(seconds, SLICES) * 1e6;
}

static void print_result(const char *name, int size, double value)
{
    if (rank == 0 && size)
        print_line("%s/%d %.4f", name, size, value);
    else if (rank == 0)
        print_line("%s %.4f", name, value);
}

static void ping_pong(const struct work *work)
{
    if (rank == 0)
        MPI_Send(work->out, work->size, MPI_BYTE, 1, work->tag, MPI_COMM_WORLD);
    MPI_Recv(work->in, work->size, MPI_BYTE, !rank, work->tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Send(work->out, work->size, MPI_BYTE, 0, work->tag, MPI_COMM_WORLD);
}

static void ping_pong_with_requests(const struct work *work)
{
    MPI_Request request;

    MPI_Irecv(work->in, work->size, MPI_BYTE, !rank, work->tag, MPI_COMM_WORLD, &request);
    if (rank == 0)
        MPI_Send(work->out, work->size, MPI_BYTE, 1, work->tag, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Send(work->out, work->size, MPI_BYTE, 0, work->tag, MPI_COMM_WORLD);
}

/* Every other rank sends a burst to rank 0, which then releases them. */
static void stream(const struct work *work)
{
    int count = rank == 0 ? IN_FLIGHT * (ranks - 1) : IN_FLIGHT;
    MPI_Request *requests = allocate_requests(count);

    for (int i = 0; i < count; i++) {
        if (rank == 0)
            MPI_Irecv(work->in, work->size, MPI_BYTE, 1 + i / IN_FLIGHT, 0, MPI_COMM_WORLD,
                      &requests[i]);
        else
            MPI_Isend(work->out, work->size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    MPI_Bcast(&count, 1, MPI_INT, 0, MPI_COMM_WORLD);
    free(requests);
}

/* Seconds a round trip, each in pages that no transport has seen. */
static double time_fresh(int size)
{
    size_t stride = align_up(size, 64 * KIB) + 64 * KIB, total = 2 * FRESH_ROUNDS * stride;
    char *pages = mmap(NULL, total, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

    REQUIRE(pages != MAP_FAILED, "cannot map %zu bytes", total);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (char *out = pages; out < pages + total; out += 2 * stride)
        ping_pong(&(struct work){.out = out, .in = out + stride, .size = size});
    double elapsed = MPI_Wtime() - start;

    munmap(pages, total);
    return elapsed / FRESH_ROUNDS;
}

static double measure_fresh(int size)
{
    double seconds[SLICES];

    for (int slice = 0; slice < SLICES; slice++)
        seconds[slice] = time_fresh(size);
    return median_time(seconds, SLICES) * 1e6;
}

static void measure_bandwidth(const struct work *work)
{
    print_result("bandwidth_mb_per_s", work->size,
                 (double)IN_FLIGHT * work->size / measure(stream, work));
}

static void measure_latency(const struct work *work)
{
    fill(work->out, work->size, seed_of(rank, !rank, work->size));
    double microseconds = measure(ping_pong, work) / 2;

    verify(work->in, work->size, seed_of(!rank, rank, work->size), "a message");
    if (rank == 0)
        print_line("latency_us/%d %.4f", work->size, microseconds);
}

static void measure_size(struct work *work, long size)
{
    work->size = MIN(size, LARGEST);
    measure_latency(work);
    measure_bandwidth(work);
    print_result("fresh_latency_us", work->size, measure_fresh(work->size) / 2);
}

static void measure_start(const struct work *work)
{
    double start = MPI_Wtime();

    ping_pong(work);
    print_result("first_contact_us", 0, (MPI_Wtime() - start) * 1e6);
    print_result("message_rate_per_us", 0, IN_FLIGHT / measure(stream, work));
    print_result("resident_kib", 0, process_status("VmRSS"));
}

static void put(const struct work *work)
{
    if (rank == 0) {
        MPI_Put(work->out, work->size, MPI_BYTE, 1, 0, work->size, MPI_BYTE, work->window.win);
        MPI_Win_flush(1, work->window.win);
    }
}

static void get(const struct work *work)
{
    if (rank == 0) {
        MPI_Get(work->in, work->size, MPI_BYTE, 1, 0, work->size, MPI_BYTE, work->window.win);
        MPI_Win_flush(1, work->window.win);
    }
}

static void fetch_and_add(const struct work *work)
{
    if (rank == 0) {
        MPI_Fetch_and_op(work->out, work->in, MPI_INT64_T, 1, 0, MPI_SUM, work->window.win);
        MPI_Win_flush(1, work->window.win);
    }
}

static void measure_windows(struct work *work)
{
    work->window = window_open(WINDOW_CREATED, work->size, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, work->window.win);
    fill(work->out, work->size, 0);
    print_result("put_us", 0, measure(put, work));
    print_result("get_us", 0, measure(get, work));
    if (rank == 0)
        verify(work->in, work->size, 0, "a get of what was put");
    print_result("atomic_us", 0, measure(fetch_and_add, work));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_unlock_all(work->window.win);
    window_close(&work->window);
}

static void all_to_all(const struct work *work)
{
    MPI_Alltoall(work->out, work->size, MPI_BYTE, work->in, work->size, MPI_BYTE, MPI_COMM_WORLD);
}

static void *ping_pong_in_thread(void *share)
{
    const struct work *work = share;

    for (long i = 0; i < work->thread_rounds; i++)
        work->thread_step(work);
    return NULL;
}

static void ping_pong_in_threads(const struct work *work)
{
    struct work shares[THREADS];
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++) {
        shares[i] = *work;
        shares[i].in += i * CACHE_LINE;
        shares[i].tag = i;
        REQUIRE(pthread_create(&threads[i], NULL, ping_pong_in_thread, &shares[i]) == 0,
                "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void measure_threads(struct work *work, const char *name, step_function *step)
{
    work->thread_step = step;
    print_result(name, 0,
                 2.0 * THREADS * work->thread_rounds / measure(ping_pong_in_threads, work));
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    struct work work = {.out = allocate(LARGEST), .in = allocate(LARGEST), .size = 8};

    start_mpi(strcmp(mode, "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    REQUIRE(ranks == 2 || strcmp(mode, "group") == 0, "only 'group' takes more than two ranks");
    if (strcmp(mode, "pair") == 0) {
        long largest = argc > 2 ? parse_count(argv[2]) : LARGEST;

        measure_start(&work);
        for (long size = 1; size <= MIN(largest, LARGEST); size *= 2)
            measure_size(&work, size);
    } else if (strcmp(mode, "sizes") == 0) {
        measure_start(&work);
        for (int i = 2; i < argc; i++)
            measure_size(&work, parse_count(argv[i]));
    } else if (strcmp(mode, "latency") == 0) {
        for (work.size = 0; work.size <= LARGEST; work.size = MAX(1, 2 * work.size))
            measure_latency(&work);
    } else if (strcmp(mode, "largest") == 0) {
        work.size = LARGEST;
        fill(work.out, work.size, 0);
        measure_bandwidth(&work);
    } else if (strcmp(mode, "windows") == 0) {
        measure_windows(&work);
    } else if (strcmp(mode, "group") == 0) {
        print_result("many_to_one_per_us", 0, IN_FLIGHT * (ranks - 1) / measure(stream, &work));
        print_result("all_to_all_us", 0, measure(all_to_all, &work));
    } else if (strcmp(mode, "threads") == 0) {
        work.thread_rounds = argc > 2 ? parse_count(argv[2]) : 10;
        measure_threads(&work, "threads_rate_per_us", ping_pong);
        measure_threads(&work, "threads_irecv_rate_per_us", ping_pong_with_requests);
    } else if (strcmp(mode, "count") == 0 && argc == 5) {
        /* MPI_T keeps openib loaded. Under valgrind, MPI_Finalize calls into it after unloading. */
        MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0});
        /* The command reads the fabric's counters while the ranks still hold their memory. */
        work.size = MIN(parse_count(argv[2]), LARGEST);
        time_steps(ping_pong, &work, parse_count(argv[3]));
        REQUIRE(rank != 0 || system(argv[4]) == 0, "'%s' failed", argv[4]);
        MPI_Barrier(MPI_COMM_WORLD);
    } else {
        fail("usage: speed pair [LARGEST]|sizes BYTES...|latency|largest|windows|group"
             "|threads [ROUNDS]|count BYTES ROUNDS COMMAND");
    }
    free(work.out);
    free(work.in);
    return finish_mpi();
}
