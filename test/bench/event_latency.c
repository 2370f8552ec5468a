/*
 * event-latency EVENTS, on two ranks inside `softib run --ports 2`: how long a device event waits
 * for the component while its rank is in MPI. Rank 0 opens the device too, and sees on a descriptor
 * of its own when each event is raised.
 */
#include <infiniband/verbs.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

enum { PATIENCE_SECONDS = 30 };

static bool event_is_pending(const struct ibv_context *device)
{
    return poll(&(struct pollfd){.fd = device->async_fd, .events = POLLIN}, 1, 0) > 0;
}

static void settle(struct ibv_context *device, double seconds)
{
    struct ibv_async_event event;

    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) {
        poke_mpi();
        if (event_is_pending(device) && ibv_get_async_event(device, &event) == 0)
            ibv_ack_async_event(&event);
    }
}

static double time_event(struct ibv_context *device, char *state)
{
    char *command[] = {"softib", "port", "0/softib0:2", state, NULL};
    unsigned long long before = read_counter("events");
    double raised = 0, end = MPI_Wtime() + PATIENCE_SECONDS;
    pid_t child;

    REQUIRE(posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0, "no softib");
    while (read_counter("events") == before) {
        REQUIRE(MPI_Wtime() < end, "an event was never handled");
        if (!raised && event_is_pending(device))
            raised = MPI_Wtime();
        poke_mpi();
    }
    double latency = raised ? MPI_Wtime() - raised : 0;

    waitpid(child, NULL, 0);
    return latency;
}

static void time_events(long events)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *device = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;

    REQUIRE(device, "cannot open a device");
    for (long i = 0; i < events; i++) {
        /* The pause varies, so that events fall at every phase of the component's polling. */
        settle(device, 0.05 + 0.0013 * i);
        print_line("event_latency_ms %.3f", time_event(device, i % 2 ? "up" : "down") * 1e3);
    }
    ibv_close_device(device);
    ibv_free_device_list(devices);
}

int main(int argc, char **argv)
{
    start_mpi(MPI_THREAD_SINGLE);
    REQUIRE(argc == 2 && ranks == 2, "usage: event-latency EVENTS, on two ranks");
    converse(partner(), rank == 0, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        time_events(parse_count(argv[1]));
        raise_flag("done");
    } else {
        /* Asleep, to leave its core to the command that raises the events. */
        await_flag("done");
    }
    return finish_mpi();
}
