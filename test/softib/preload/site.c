/* A process of a run. It joins when it first lists the devices, so others are left alone. */
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pages.h"
#include "test/softib/control.h"
#include "test/softib/model/report.h"
#include "test/softib/model/span.h"
#include "test/softib/verbs/site.h"

static pthread_mutex_t control_lock = PTHREAD_MUTEX_INITIALIZER;
static int control_fd = -1;
static struct process *self;

static int ask_supervisor(struct message *message)
{
    int error = message_send(control_fd, message);

    if (!error)
        error = message_receive(control_fd, message);
    return error ? error : message->error;
}

static int pass_descriptor(enum message_kind kind, uint64_t value, int fd)
{
    return ask_supervisor(
        &(struct message){.kind = kind, .value = value, .fd_count = 1, .fds = {fd}});
}

/* Returns -1, having said why, for a bad setting. */
static int choose_host(void)
{
    static const char *const rank_variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK"};
    const char *text = getenv("SOFTIB_HOST");

    if (text) {
        char *end;
        long host = strtol(text, &end, 10);

        if (end != text && !*end && host >= 0 && host < fabric->hosts)
            return host;
        complain("SOFTIB_HOST is '%s', but the hosts of this run are 0 to %d", text,
                 fabric->hosts - 1);
        return -1;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(rank_variables); i++)
        if ((text = getenv(rank_variables[i])))
            return strtoul(text, NULL, 10) % fabric->hosts;
    return 0;
}

/* Under Yama, this opens our memory to the supervisor and its descendants, and to nobody else. */
static void admit_the_run(void)
{
    struct ucred supervisor;
    socklen_t size = sizeof(supervisor);

    if (getsockopt(control_fd, SOL_SOCKET, SO_PEERCRED, &supervisor, &size) == 0)
        prctl(PR_SET_PTRACER, (long)supervisor.pid, 0L, 0L, 0L);
}

/* A seccomp profile may apply to us and not to the supervisor. */
static bool may_copy(void)
{
    char from = 0, to;
    struct span source, target;

    span_wrap(&source, &from, 1);
    span_wrap(&target, &to, 1);
    return span_copy(&target, 0, &source, 0, 1) == 0;
}

static struct process *join(void)
{
    static char probed;
    struct message message = {.kind = MESSAGE_JOIN, .probe = &probed};
    int host = choose_host(), error, watch_fd;

    if (host < 0 || !may_copy())
        return NULL;
    admit_the_run();
    message.value = host;
    error = ask_supervisor(&message);
    if (error) {
        complain("cannot join the run: %s", strerror(error));
        return NULL;
    }
    watch_fd = pages_start_watching();
    if (watch_fd >= 0 && pass_descriptor(MESSAGE_WATCH_PAGES, 0, watch_fd) != 0)
        pages_stop_watching();
    return at(message.value);
}

static void disconnect(void)
{
    if (control_fd >= 0)
        close(control_fd);
    control_fd = -1;
}

/* The supervisor learns of a death when the socket closes, so a child must not keep it open. */
static void leave_in_child(void)
{
    pthread_mutex_init(&control_lock, NULL);
    disconnect();
    pages_stop_watching();
    self = NULL;
    own_pid = getpid();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, leave_in_child);
}

struct process *site_process(void)
{
    struct process *process;

    pthread_mutex_lock(&control_lock);
    if (!self && (control_fd = control_connect()) >= 0 && !(self = join()))
        disconnect();
    process = self;
    pthread_mutex_unlock(&control_lock);
    return process;
}

int site_share_mailbox(struct mailbox *mailbox)
{
    int error;

    pthread_mutex_lock(&control_lock);
    error = pass_descriptor(MESSAGE_SHARE_MAILBOX, ref_of(mailbox), mailbox->fd);
    pthread_mutex_unlock(&control_lock);
    return error;
}

/* Steps are counted only on the virtual clock, where they repeat. */
void site_step(UNUSED enum softib_step kind)
{
}

uint64_t site_lock_limit(UNUSED const struct process *process)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rlimit limit;

    if (syscall(SYS_capget, &header, sets) == 0 &&
        (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
        return UINT64_MAX;
    return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}
