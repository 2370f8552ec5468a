/* A peer in a child process, inside a run. */
#ifndef SOFTIB_TESTS_REMOTE_H
#define SOFTIB_TESTS_REMOTE_H

#include <sys/types.h>

#include "peer.h"

struct remote {
    pid_t pid;
    /* Enough of the other process's peer to address it. */
    struct peer peer;
    struct ibv_qp qp;
    struct ibv_mr mr;
};

/* Connects `local`, which is open, to a new process that then runs `body`. */
void remote_start(struct remote *remote, struct peer *local,
                  void (*body)(struct peer *self, const struct peer *other));
/* Kills the process, if there is one, and waits for it. */
void remote_end(struct remote *remote);

#endif
