/* The socket between the supervisor and the processes of its run. */
#ifndef SOFTIB_CONTROL_H
#define SOFTIB_CONTROL_H

#include <sys/socket.h>
#include <sys/un.h>

#include "model/fabric.h"

/* Holds the socket's name, which is abstract so that no file is left behind. */
#define CONTROL_VARIABLE "SOFTIB_SOCKET"

/* For the mlx5 provider: where libibverbs looks in place of /sys, and the names that it finds. */
#define SYSFS_VARIABLE "SYSFS_PATH"
#define CONNECTX_NAME "mlx5_"
#define CONNECTX_LOCKED_NAME "mlx5_locked"

enum { MAX_PASSED_FDS = 2 };

enum message_kind {
    MESSAGE_WELCOME,       /* from the supervisor, with the fabric's memory and the doorbell */
    MESSAGE_JOIN,          /* as a process on host `value`; the reply is its reference */
    MESSAGE_SHARE_MAILBOX, /* the mailbox `value`, with its eventfd */
    MESSAGE_WATCH_PAGES,   /* with a userfaultfd */
    MESSAGE_REPLY,
};

struct message {
    enum message_kind kind;
    int error;
    uint64_t value;
    void *probe; /* with JOIN: an address at which to try the sender's memory */
    int fd_count;
    int fds[MAX_PASSED_FDS];
};

/* Each returns 0 or an errno; receiving gives EPIPE once the other end has closed. */
int message_send(int socket_fd, const struct message *message);
int message_receive(int socket_fd, struct message *message);

socklen_t control_address(const char *name, struct sockaddr_un *address);

/* The fabric's memory, from which a ConnectX's clients map their doorbells; or else -1. */
extern int fabric_fd;

/* Maps the fabric of the run that we are in. Returns the socket, or -1 having said why. */
int control_connect(void);

#endif
