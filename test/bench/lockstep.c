#include "lockstep.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "meter.h"
#include "progress.h"

enum { MOST_RANKS = 3, PATIENCE_SECONDS = 60, POLLS_PER_NAP = 8 };
/* Several times the length of a turn with one message. */
static const double SPIN_SECONDS = 100e-6;

/* Only the rank whose turn it is touches the counts. */
static struct {
    sem_t turns[MOST_RANKS];
    long sends_begun, departures;
} * shared;

static bool is_spinning;
static _Thread_local bool is_inside;
static long steps, waits, departures;

/* NULL on softib's own verbs, which finish a request before its post returns. */
static union {
    void *symbol;
    void (*rest)(void);
    void (*hold)(bool);
} softib_rest, softib_hold;

void lockstep_open(bool spins)
{
    char path[] = "/dev/shm/hostcost.XXXXXX";
    int fd = rank == 0 ? mkstemp(path) : -1;

    REQUIRE(rank != 0 || (fd >= 0 && ftruncate(fd, sizeof *shared) == 0), "no shared memory");
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank != 0)
        fd = open(path, O_RDWR);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    REQUIRE(shared != MAP_FAILED, "the ranks share no memory");
    sem_init(&shared->turns[rank], true, 0);
    /* Not MPI_Barrier, at which turns.c stops the job. */
    PMPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        unlink(path);
    close(fd);
    is_spinning = spins;
    softib_rest.symbol = dlsym(RTLD_DEFAULT, "softib_rest");
    softib_hold.symbol = dlsym(RTLD_DEFAULT, "softib_hold");
}

void rest_adapter(void)
{
    if (softib_rest.symbol)
        softib_rest.rest();
}

static void hold_adapter(bool is_held)
{
    if (softib_hold.symbol)
        softib_hold.hold(is_held);
}

static void await_turn(void)
{
    sem_t *turn = &shared->turns[rank];

    for (double end = MPI_Wtime() + SPIN_SECONDS; is_spinning && MPI_Wtime() < end;)
        if (sem_trywait(turn) == 0)
            return;
    const struct timespec end = {.tv_sec = time(NULL) + PATIENCE_SECONDS};

    while (sem_timedwait(turn, &end) != 0)
        REQUIRE(errno == EINTR, "the turn never came");
}

static void pass_turn(void)
{
    rest_adapter();
    sem_post(&shared->turns[!rank]);
    await_turn();
}

/* Takes the place of libc's, for Open MPI. */
__attribute__((visibility("default"))) int sched_yield(void)
{
    if (!is_inside)
        return (int)syscall(SYS_sched_yield);

    bool was_measuring = meter_is_on;
    if (was_measuring)
        meter_off();
    waits += was_measuring;
    pass_turn();
    if (was_measuring)
        meter_on();
    return 0;
}

void lockstep_enter(void)
{
    if (rank == 1)
        sem_post(&shared->turns[0]);
    await_turn();
    if (rank == 0)
        hold_adapter(true);
    waits = 0;
    yield_when_idle(true);
    is_inside = true;
}

long lockstep_leave(void)
{
    is_inside = false;
    yield_when_idle(!is_spinning);
    departures += 2;
    if (++shared->departures == departures) {
        hold_adapter(false);
        sem_post(&shared->turns[!rank]);
        return waits;
    }
    /* The peer's last receive may need what our transport still holds. */
    for (pass_turn(); shared->departures < departures; pass_turn())
        poke_mpi();
    return waits;
}

void begin_sending(void)
{
    shared->sends_begun = ++steps;
}

void begin_receiving(void)
{
    if (shared->sends_begun < ++steps)
        pass_turn();
}

void wait_gently(int count, MPI_Request *requests)
{
    double end = MPI_Wtime() + PATIENCE_SECONDS;

    for (int is_done = false, polls = 1; !is_done; polls++) {
        REQUIRE(MPI_Wtime() < end, "a message of the warm-up never came");
        rest_adapter();
        if (polls % POLLS_PER_NAP == 0)
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
        MPI_Testall(count, requests, &is_done, MPI_STATUSES_IGNORE);
    }
    rest_adapter();
}

void sleep_until_woken(void)
{
    await_turn();
}

void wake_third_rank(void)
{
    sem_post(&shared->turns[2]);
}
