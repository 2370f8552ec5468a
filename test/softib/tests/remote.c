#include "remote.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void swap(int fd, const void *ours, void *theirs, size_t size)
{
    struct timeval patience = {.tv_sec = 20};

    require(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0);
    require(write(fd, ours, size) == (ssize_t)size && read(fd, theirs, size) == (ssize_t)size);
}

static void connect_over(int fd, struct peer *local, struct remote *remote)
{
    char ready = 1;

    swap(fd, local, &remote->peer, sizeof(*local));
    swap(fd, local->qp, &remote->qp, sizeof(remote->qp));
    swap(fd, local->mr, &remote->mr, sizeof(remote->mr));
    remote->peer.qp = &remote->qp;
    remote->peer.mr = &remote->mr;
    peer_aim(local, &remote->peer);
    peer_start(local);
    swap(fd, &ready, &ready, 1);
    close(fd);
}

void remote_start(struct remote *remote, struct peer *local,
                  void (*body)(struct peer *self, const struct peer *other))
{
    struct peer self;
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    remote->pid = fork();
    require(remote->pid >= 0);
    close(ends[!remote->pid]);
    if (remote->pid) {
        connect_over(ends[1], local, remote);
        return;
    }
    /* A failure must end the child, and not send it on to the parent's next test. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    peer_open(&self, (struct peer_options){0});
    connect_over(ends[0], &self, remote);
    body(&self, &remote->peer);
    _exit(0);
}

void remote_end(struct remote *remote)
{
    if (remote->pid > 0) {
        kill(remote->pid, SIGKILL);
        waitpid(remote->pid, NULL, 0);
    }
    remote->pid = 0;
}
