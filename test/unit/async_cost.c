/*
 * A benchmark, not a test: what watching a descriptor adds to an idle opal_progress, and how long
 * an event waits, on the private base and on Open MPI's. Needs an Open MPI on the system's
 * libevent.
 */
#include <dlfcn.h>
#include <event2/event.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "async/base.h"

enum { BATCHES = 200, CALLS = 5000, EVENTS = 101 };

static struct async_base base;
static void (*progress)(void);
static int descriptor;
static bool handled;

static void *find(const char *name)
{
    void *symbol = dlsym(RTLD_DEFAULT, name);

    if (!symbol) {
        fprintf(stderr, "this MPI library has no %s\n", name);
        exit(1);
    }
    return symbol;
}

static void on_readable(UNUSED void *argument)
{
    handled = eventfd_read(descriptor, &(eventfd_t){0}) == 0;
}

static void on_host_event(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    on_readable(argument);
}

static void progress_and_poll(void)
{
    progress();
    async_poll(&base);
}

static void progress_and_run(void)
{
    progress();
    async_run(&base);
}

static int compare(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare);
    return values[count / 2];
}

static double nanoseconds_per_call(void (*step)(void))
{
    double costs[BATCHES];

    for (int batch = 0; batch < BATCHES; batch++) {
        uint64_t start = async_now(&base);

        for (int i = 0; i < CALLS; i++)
            step();
        costs[batch] = (double)(async_now(&base) - start) * 1000 / CALLS;
    }
    return median(costs, BATCHES);
}

static void measure(const char *name, void (*step)(void), double idle)
{
    double waits[EVENTS];

    for (int i = 0; i < EVENTS; i++) {
        uint64_t start = async_now(&base) + async_random(&base) % (10 * MILLISECOND);

        while (async_now(&base) < start)
            step();
        handled = false;
        eventfd_write(descriptor, 1);
        while (!handled && async_now(&base) < start + SECOND)
            step();
        waits[i] = (double)(async_now(&base) - start) / MILLISECOND;
    }
    double typical = median(waits, EVENTS);
    printf("%-34s %8.2f %12.2f %12.2f\n", name, nanoseconds_per_call(step) / idle, typical,
           waits[EVENTS * 95 / 100]);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    progress = find("opal_progress");
    descriptor = eventfd(0, EFD_NONBLOCK);
    if (descriptor < 0 || async_init(&base, NULL))
        return 1;

    /* The first calls after MPI_Init are slower. */
    for (uint64_t start = async_now(&base); async_now(&base) < start + SECOND;)
        progress();
    double idle = nanoseconds_per_call(progress);
    printf("An idle opal_progress takes %.1f ns.\n", idle);
    printf("%-34s %8s %12s %12s\n", "", "cost", "median ms", "95% ms");

    async_id watch = async_watch_add(&base, descriptor, ASYNC_READABLE, on_readable, NULL);
    measure("private base, async_poll", progress_and_poll, idle);
    measure("private base, run on every call", progress_and_run, idle);
    async_remove(&base, watch, false);

    struct event *event = event_new(*(struct event_base **)find("opal_sync_event_base"), descriptor,
                                    EV_READ | EV_PERSIST, on_host_event, NULL);
    event_add(event, NULL);
    measure("Open MPI's base, on its tick", progress, idle);
    ((void (*)(void))find("opal_progress_event_users_increment"))();
    measure("Open MPI's base, on every call", progress, idle);
    event_free(event);

    async_fini(&base);
    return MPI_Finalize();
}
