/*
 * Work for later. Any process adds tasks; the keeper of the clock, which is the supervisor or the
 * caller of softib_advance(), carries them out.
 */
#ifndef SOFTIB_MODEL_TASK_H
#define SOFTIB_MODEL_TASK_H

#include "fabric.h"

enum task_kind {
    TASK_RESUME_QP,
    TASK_FAIL_CQ_USERS,
    TASK_DELIVER_DATAGRAM,
    TASK_DELIVER_EVENT,
    TASK_SIGNAL_MAILBOX,
    TASK_CLOSE_DESCRIPTOR,
    TASK_DRAW_FAULT,
    TASK_HEAL_FAULT,
    TASK_POLL_DOORBELLS,
};

struct task {
    struct block block;
    enum task_kind kind;
    uint64_t due;
    struct weak_ref target; /* the task lapses if this has gone */
    int arguments[3];
};

/* The eventfd that wakes the supervisor; -1 for the keeper of the clock itself. */
extern int doorbell_fd;

/* `target` may be NULL. */
struct task *task_add(enum task_kind kind, uint64_t delay, const void *target);

/* For the keeper of the clock */
uint64_t tasks_next_due(void);
/* Carries out the earliest task if it is due by `time`. */
bool tasks_run_one(uint64_t time);
void tasks_discard(void);

#endif
