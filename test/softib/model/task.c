#include "task.h"

#include <stdlib.h>
#include <unistd.h>

#include "chaos.h"
#include "event.h"
#include "report.h"
#include "transport.h"

int doorbell_fd = -1;

/* A binary heap, private to the keeper of the clock so that no killed rank can disorder it. */
static struct task **heap;
static size_t heap_length, heap_capacity;

struct task *task_add(enum task_kind kind, uint64_t delay, const void *target)
{
    struct task *task = block_new(sizeof(*task), 0);

    task->kind = kind;
    task->due = fabric_now() + delay;
    if (target)
        task->target = weak_ref_of(target);
    queue_push(&fabric->new_tasks, task);
    if (doorbell_fd >= 0 && task->due < fabric->wake_time) {
        descriptor_signal(doorbell_fd);
        fabric->wake_time = task->due;
    }
    return task;
}

static bool is_earlier(const struct task *a, const struct task *b)
{
    return a->due != b->due ? a->due < b->due : (int32_t)(a->block.serial - b->block.serial) < 0;
}

static void heap_push(struct task *task)
{
    size_t hole = heap_length++;

    if (heap_length > heap_capacity) {
        struct task **grown = reallocarray(heap, 2 * heap_length, sizeof(*heap));

        if (!grown) {
            complain("out of memory for timers");
            abort();
        }
        heap = grown;
        heap_capacity = 2 * heap_length;
    }
    for (; hole && is_earlier(task, heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = task;
}

static struct task *heap_pop(void)
{
    struct task *first = heap[0], *last = heap[--heap_length];
    size_t hole = 0;

    for (size_t child; (child = 2 * hole + 1) < heap_length; hole = child) {
        if (child + 1 < heap_length && is_earlier(heap[child + 1], heap[child]))
            child++;
        if (!is_earlier(heap[child], last))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return first;
}

static bool has_lapsed(const struct task *task)
{
    const void *target = weak_ref_get(task->target);

    if (!target)
        return task->target.ref != 0;
    return task->kind == TASK_RESUME_QP && ((const struct qp *)target)->timer != ref_of(task);
}

uint64_t tasks_next_due(void)
{
    for (struct task *task; (task = queue_pop(&fabric->new_tasks));)
        heap_push(task);
    while (heap_length && has_lapsed(heap[0]))
        block_free(heap_pop());
    return heap_length ? heap[0]->due : NEVER;
}

static void run(const struct task *task)
{
    void *target = at(task->target.ref);

    switch (task->kind) {
    case TASK_RESUME_QP:
        rc_resume(target);
        break;
    case TASK_FAIL_CQ_USERS:
        qp_fail_users_of(target);
        break;
    case TASK_DELIVER_DATAGRAM:
        ud_deliver_delayed(target);
        break;
    case TASK_DELIVER_EVENT:
        event_deliver(target, task->arguments[0], task->arguments[1]);
        break;
    case TASK_SIGNAL_MAILBOX:
        mailbox_signal(target);
        break;
    case TASK_CLOSE_DESCRIPTOR:
        close(task->arguments[0]);
        break;
    case TASK_DRAW_FAULT:
        chaos_draw();
        break;
    case TASK_HEAL_FAULT:
        chaos_heal(task);
        break;
    case TASK_POLL_DOORBELLS:
        doorbells_poll();
        break;
    }
}

bool tasks_run_one(uint64_t time)
{
    struct task *task;

    if (tasks_next_due() > time || !heap_length)
        return false;
    task = heap_pop();
    run(task);
    block_free(task);
    return true;
}

void tasks_discard(void)
{
    free(heap);
    heap = NULL;
    heap_length = heap_capacity = 0;
}
