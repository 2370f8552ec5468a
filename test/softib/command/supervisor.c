/* The process that keeps the clock, signals events, and notices deaths and released pages. */
#include <errno.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "test/softib/model/event.h"
#include "test/softib/model/memory.h"
#include "test/softib/model/task.h"

enum { MAX_MEMBERS = 4096, TASKS_PER_TURN = 64 };

/* The order of the polled descriptors: ours, then two for each member. */
enum { POLL_SIGNALS, POLL_LISTENER, POLL_DOORBELL, POLL_MEMBERS };

struct member {
    int socket_fd, pages_fd;
    pid_t pid;
    struct process *process; /* NULL for a command, which owns nothing */
};

struct supervisor {
    struct supervisor_fds fds;
    int doorbell;
    int member_count;
    struct member members[MAX_MEMBERS];
    struct pollfd polled[POLL_MEMBERS + 2 * MAX_MEMBERS];
};

static void __attribute__((noreturn)) give_up(const char *action)
{
    complain("the supervisor cannot %s: %s", action, strerror(errno));
    exit(EXIT_CANNOT_RUN);
}

static void admit(struct supervisor *supervisor)
{
    struct message welcome = {.kind = MESSAGE_WELCOME};
    int fd = accept4(supervisor->fds.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        give_up("admit another process");
    if (fd < 0)
        return;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid()) {
        welcome.error = EACCES;
    } else if (supervisor->member_count == MAX_MEMBERS) {
        welcome.error = EUSERS;
    } else {
        welcome.fds[welcome.fd_count++] = supervisor->fds.memory;
        welcome.fds[welcome.fd_count++] = supervisor->doorbell;
    }
    if (message_send(fd, &welcome) != 0 || welcome.error)
        close(fd);
    else
        supervisor->members[supervisor->member_count++] =
            (struct member){.socket_fd = fd, .pages_fd = -1, .pid = peer.pid};
}

static int join(struct member *member, const struct message *request, struct message *reply)
{
    struct span ours, theirs;
    char byte;
    int error;

    span_wrap(&ours, &byte, 1);
    span_init(&theirs, member->pid);
    span_append(&theirs, request->probe, 1);
    error = span_copy(&ours, 0, &theirs, 0, 1);
    if (error)
        return error;
    member->process = block_new(sizeof(*member->process), 0);
    member->process->pid = member->pid;
    member->process->host = request->value;
    reply->value = ref_of(member->process);
    return 0;
}

/* Returns false once the member has gone. */
static bool serve(struct member *member)
{
    LOCK_UNTIL_RETURN();
    struct message request, reply = {.kind = MESSAGE_REPLY};

    if (message_receive(member->socket_fd, &request) != 0)
        return false;
    if (request.kind == MESSAGE_JOIN) {
        reply.error = join(member, &request, &reply);
    } else if (request.fd_count != 1) {
        reply.error = EMFILE;
    } else if (request.kind == MESSAGE_WATCH_PAGES) {
        member->pages_fd = request.fds[0];
    } else {
        struct mailbox *mailbox = at(request.value);

        mailbox->relay_fd = request.fds[0];
        mailbox->relayed = true;
    }
    return message_send(member->socket_fd, &reply) == 0;
}

static void dismiss(struct member *member)
{
    LOCK_UNTIL_RETURN();

    if (member->process)
        process_destroy(member->process);
    close(member->socket_fd);
    if (member->pages_fd >= 0)
        close(member->pages_fd);
}

/* Reading a report lets its thread go on, so the lock must be held until the pages are marked. */
static void note_released_pages(const struct member *member)
{
    LOCK_UNTIL_RETURN();
    struct uffd_msg report;

    while (read(member->pages_fd, &report, sizeof(report)) == sizeof(report))
        regions_release_pages(member->process, report.arg.remove.start, report.arg.remove.end);
}

/* Returns true once the command has ended. */
static bool handle_signal(int fd, pid_t command, int *status)
{
    struct signalfd_siginfo info;

    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return false;
    if (info.ssi_signo != SIGCHLD) {
        /* What comes from the terminal has reached the command already. */
        if (info.ssi_code != SI_KERNEL)
            kill(command, info.ssi_signo);
        return false;
    }
    for (pid_t ended; (ended = waitpid(-1, status, WNOHANG)) > 0;)
        if (ended == command)
            return true;
    return false;
}

/* Returns when the next task is due. */
static uint64_t run_due_tasks(void)
{
    LOCK_UNTIL_RETURN();

    for (int i = 0; i < TASKS_PER_TURN && tasks_run_one(fabric_now()); i++)
        continue;
    return fabric->wake_time = tasks_next_due();
}

static void wait_for_work(struct supervisor *supervisor, uint64_t due)
{
    struct pollfd *next = supervisor->polled;
    uint64_t now = fabric_now(), delay = due > now ? due - now : 0;
    struct timespec timeout = {delay / NANOSECONDS(SECOND), delay % NANOSECONDS(SECOND)};

    *next++ = (struct pollfd){supervisor->fds.signals, POLLIN, 0};
    *next++ = (struct pollfd){supervisor->fds.listener, POLLIN, 0};
    *next++ = (struct pollfd){supervisor->doorbell, POLLIN, 0};
    for (int i = 0; i < supervisor->member_count; i++) {
        *next++ = (struct pollfd){supervisor->members[i].socket_fd, POLLIN, 0};
        *next++ = (struct pollfd){supervisor->members[i].pages_fd, POLLIN, 0};
    }
    if (ppoll(supervisor->polled, next - supervisor->polled, due == NEVER ? NULL : &timeout, NULL) <
            0 &&
        errno != EINTR)
        give_up("wait");
}

static void serve_members(struct supervisor *supervisor)
{
    /* Backwards, as the last member takes the place of one that leaves. */
    for (int i = supervisor->member_count - 1; i >= 0; i--) {
        const struct pollfd *polled = &supervisor->polled[POLL_MEMBERS + 2 * i];
        struct member *member = &supervisor->members[i];

        if (polled[1].revents)
            note_released_pages(member);
        if (polled[0].revents && !serve(member)) {
            dismiss(member);
            *member = supervisor->members[--supervisor->member_count];
        }
    }
}

int supervise(struct supervisor_fds fds, pid_t command)
{
    static struct supervisor supervisor;
    eventfd_t rings;
    int status;

    supervisor.fds = fds;
    supervisor.doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (supervisor.doorbell < 0)
        give_up("create its doorbell");
    /* The default slack is five times the shortest RNR timer. */
    prctl(PR_SET_TIMERSLACK, 1L);
    do {
        wait_for_work(&supervisor, run_due_tasks());
        if (supervisor.polled[POLL_DOORBELL].revents)
            eventfd_read(supervisor.doorbell, &rings);
        serve_members(&supervisor);
        if (supervisor.polled[POLL_LISTENER].revents)
            admit(&supervisor);
    } while (!supervisor.polled[POLL_SIGNALS].revents ||
             !handle_signal(fds.signals, command, &status));
    return status;
}
