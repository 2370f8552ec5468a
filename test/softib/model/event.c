#include "event.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "task.h"

/* Descriptors are used through syscall(), which cannot cancel a thread that holds the lock. */
void descriptor_signal(int fd)
{
    uint64_t one = 1;

    syscall(SYS_write, fd, &one, sizeof(one));
}

static bool is_ours(const struct mailbox *mailbox)
{
    return ((const struct process *)at(mailbox->object.process))->pid == own_pid;
}

void mailbox_signal(struct mailbox *mailbox)
{
    if (!mailbox->events.length)
        return;
    if (is_ours(mailbox)) {
        descriptor_signal(mailbox->fd);
        mailbox->signalled = true;
    } else if (doorbell_fd >= 0) {
        task_add(TASK_SIGNAL_MAILBOX, 0, mailbox);
    } else if (mailbox->relayed) {
        descriptor_signal(mailbox->relay_fd);
        mailbox->signalled = true;
    }
}

static void clear_signal_if_empty(struct mailbox *mailbox)
{
    uint64_t count;

    if (mailbox->signalled && !mailbox->events.length && is_ours(mailbox)) {
        syscall(SYS_read, mailbox->fd, &count, sizeof(count));
        mailbox->signalled = false;
    }
}

void mailbox_post(struct mailbox *mailbox, struct object *subject, enum ibv_event_type type,
                  int port)
{
    struct event *event = block_new(sizeof(*event), 0);

    event->type = type;
    event->port = port;
    event->subject = ref_of(subject);
    subject->queued_events++;
    queue_push(&mailbox->events, event);
    mailbox_signal(mailbox);
}

bool mailbox_fetch(struct mailbox *mailbox, struct event *event)
{
    struct event *first = queue_pop(&mailbox->events);
    struct object *subject;

    clear_signal_if_empty(mailbox);
    if (!first)
        return false;
    *event = *first;
    block_free(first);
    subject = at(event->subject);
    subject->queued_events--;
    subject->unacknowledged_events++;
    subject->event_reader = pthread_self();
    return true;
}

void mailbox_forget(struct mailbox *mailbox, struct object *subject)
{
    struct event *previous = NULL, *next = queue_first(&mailbox->events);

    for (struct event *event; subject->queued_events && (event = next);) {
        next = queue_next(event);
        if (event->subject != ref_of(subject)) {
            previous = event;
            continue;
        }
        queue_unlink(&mailbox->events, previous);
        block_free(event);
        subject->queued_events--;
    }
    clear_signal_if_empty(mailbox);
}

void mailbox_fini(struct mailbox *mailbox)
{
    queue_free_all(&mailbox->events);
    if (mailbox->relayed)
        task_add(TASK_CLOSE_DESCRIPTOR, 0, NULL)->arguments[0] = mailbox->relay_fd;
}

void events_forget(struct object *subject)
{
    mailbox_forget(&context_of(subject)->mailbox, subject);
}

void event_deliver(struct object *subject, enum ibv_event_type type, int port)
{
    mailbox_post(&context_of(subject)->mailbox, subject, type, port);
}

static void raise_through_faults(struct object *subject, enum ibv_event_type type, int port)
{
    struct task *task;

    if (context_of(subject)->dead || fabric_chance(fabric->events.dropped))
        return;
    if (!fabric->events.delay) {
        event_deliver(subject, type, port);
        return;
    }
    task = task_add(TASK_DELIVER_EVENT, fabric->events.delay, subject);
    task->arguments[0] = type;
    task->arguments[1] = port;
}

void event_raise(struct object *subject, enum ibv_event_type type)
{
    if (subject->context) {
        raise_through_faults(subject, type, 0);
        return;
    }
    for (struct object *hold = object_find(OBJECT_HOLD, subject->adapter, subject->number); hold;
         hold = object_find_next(hold))
        raise_through_faults(hold, type, 0);
}

void event_raise_on_adapter(int adapter, int port, enum ibv_event_type type)
{
    for (struct object *each = object_first(OBJECT_CONTEXT); each; each = object_next(each))
        if (each->adapter == adapter)
            raise_through_faults(each, type, port);
}
