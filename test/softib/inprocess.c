/* The fabric inside one process, on a virtual clock. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model/report.h"
#include "model/task.h"
#include "verbs/site.h"

/* Kept from one fabric to the next, as a sweep makes many thousands. */
static void *memory;

static struct session {
    bool open;
    unsigned generation;
    uint64_t steps;
    softib_step_hook *hook;
    void *hook_argument;
    struct process *hosts[MAX_HOSTS];
    uint64_t lock_limits[MAX_HOSTS];
} session;

static _Thread_local struct {
    unsigned generation;
    int host;
} chosen;

int softib_create(const struct softib_config *config)
{
    int error;

    if (session.open) {
        complain("softib_create: there is a fabric already");
        return EBUSY;
    }
    if (!memory) {
        void *mapped = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

        if (mapped == MAP_FAILED) {
            complain("cannot map the fabric: %s", strerror(errno));
            return ENOMEM;
        }
        memory = mapped;
    }
    error = fabric_init(memory, config, true);
    if (error) {
        arena = NULL;
        return error;
    }
    session = (struct session){.open = true, .generation = session.generation + 1};
    for (int host = 0; host < fabric->hosts; host++) {
        session.hosts[host] = block_new(sizeof(struct process), 0);
        session.hosts[host]->pid = own_pid;
        session.hosts[host]->host = host;
        session.lock_limits[host] = UINT64_MAX;
    }
    return 0;
}

void softib_destroy(void)
{
    if (!session.open)
        return;
    tasks_discard();
    pthread_mutex_destroy(&arena->lock);
    arena = NULL;
    session.open = false;
}

int softib_set_host(int host)
{
    if (!session.open || host < 0 || host >= fabric->hosts)
        return EINVAL;
    chosen.generation = session.generation;
    chosen.host = host;
    return 0;
}

int softib_set_lock_limit(int host, uint64_t bytes)
{
    LOCK_UNTIL_RETURN();

    if (host < 0 || host >= fabric->hosts)
        return EINVAL;
    session.lock_limits[host] = bytes;
    return 0;
}

uint64_t softib_now(void)
{
    LOCK_UNTIL_RETURN();

    return fabric->virtual_time / NANOSECONDS(1);
}

uint64_t softib_next_timer(void)
{
    LOCK_UNTIL_RETURN();
    uint64_t due = tasks_next_due();

    return due == NEVER ? UINT64_MAX : howmany(due, NANOSECONDS(1));
}

/* Moves the clock to the next timer, or else to `end`. */
static bool reach_timer(uint64_t end)
{
    LOCK_UNTIL_RETURN();
    uint64_t due = tasks_next_due();

    fabric->virtual_time = MAX(fabric->virtual_time, MIN(due, end));
    return due <= end;
}

void softib_advance(uint64_t duration)
{
    uint64_t end = NANOSECONDS(softib_now() + duration);

    while (reach_timer(end)) {
        site_step(SOFTIB_STEP_TIMER);
        arena_lock();
        tasks_run_one(fabric->virtual_time);
        arena_unlock();
    }
}

void softib_set_step_hook(softib_step_hook *hook, void *argument)
{
    LOCK_UNTIL_RETURN();

    session.hook = hook;
    session.hook_argument = argument;
}

uint64_t softib_steps(void)
{
    LOCK_UNTIL_RETURN();

    return session.steps;
}

void site_step(enum softib_step kind)
{
    softib_step_hook *hook;
    void *argument;
    uint64_t step;

    arena_lock();
    step = ++session.steps;
    hook = session.hook;
    argument = session.hook_argument;
    arena_unlock();
    if (hook)
        hook(step, kind, argument);
}

struct process *site_process(void)
{
    if (!session.open) {
        complain("there is no fabric; call softib_create() first");
        return NULL;
    }
    return session.hosts[chosen.generation == session.generation ? chosen.host : 0];
}

int site_share_mailbox(UNUSED struct mailbox *mailbox)
{
    return 0;
}

uint64_t site_lock_limit(const struct process *process)
{
    LOCK_UNTIL_RETURN();

    return session.lock_limits[process->host];
}

/* Only the two ends are tried: faulting in every pool would take most of a sweep's time. */
int site_pin_pages(char *start, size_t length, bool writable)
{
    size_t page = getpagesize();
    int error = populate_pages(start, page, writable);

    return error ? error : populate_pages(start + length - page, page, writable);
}
