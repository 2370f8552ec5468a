/*
 * The descriptors that a client gets from the driver. A device is the fabric's memory, so that the
 * provider's mmap() of a UAR needs no help. The others are eventfds, which are readable at the
 * right times; a read() of one is answered with an event.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"
#include "test/softib/control.h"

enum { MAX_FILES = 65536 };

/* An entry is written only by the thread that opens or closes its descriptor. */
static struct file files[MAX_FILES];

const struct file *file_find(int fd)
{
    /* A child, even of vfork(), must leave its parent's objects alone. */
    if (fd < 0 || fd >= MAX_FILES || files[fd].kind == FILE_OTHER || files[fd].pid != getpid())
        return NULL;
    return &files[fd];
}

int file_duplicate(int fd, struct file file)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy >= MAX_FILES) {
        close(copy);
        errno = EMFILE;
        return -1;
    }
    file.pid = getpid();
    if (copy >= 0)
        files[copy] = file;
    return copy;
}

static struct ibv_context *open_context(int adapter)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_device *chosen = NULL;

    if (!list)
        return NULL;
    for (struct ibv_device **each = list; *each; each++)
        if (ibv_get_device_index(*each) == adapter)
            chosen = *each;
    ibv_free_device_list(list);
    errno = ENODEV;
    return chosen ? ibv_open_device(chosen) : NULL;
}

static void close_device(struct device *device)
{
    int error = errno;

    for (int fd = 0; fd < MAX_FILES; fd++)
        if (files[fd].device == device)
            files[fd] = (struct file){0};
    while (!LIST_EMPTY(&device->objects))
        user_object_free(device, LIST_FIRST(&device->objects));
    if (device->context)
        ibv_close_device(device->context);
    free(device);
    errno = error;
}

int file_open_device(int adapter)
{
    struct device *device = calloc(1, sizeof(*device));
    int fd = -1;

    if (!device)
        return -1;
    device->context = open_context(adapter);
    /* At the end, so that a write that gets past us cannot damage the fabric. */
    if (device->context && lseek(fabric_fd, 0, SEEK_END) >= 0)
        fd = file_duplicate(fabric_fd, (struct file){FILE_DEVICE, .device = device});
    if (fd < 0)
        close_device(device);
    return fd;
}

void file_release(int fd)
{
    struct file file = files[fd];

    files[fd] = (struct file){0};
    if (file.kind == FILE_DEVICE)
        close_device(file.device);
    else if (file.kind == FILE_CHANNEL)
        ibv_destroy_comp_channel(file.channel);
}

static struct user_object *subject_of(const struct ibv_async_event *event)
{
    const struct object *subject = verbs_event_subject(event);

    if (!subject)
        return NULL;
    if (subject->kind == OBJECT_CQ)
        return event->element.cq->cq_context;
    return subject->kind == OBJECT_SRQ ? event->element.srq->srq_context
                                       : event->element.qp->qp_context;
}

/*
 * The real library does the waiting for acknowledgements: a destroy tells it how many events were
 * read. So softib's own event is acknowledged as soon as it has been counted.
 */
static ssize_t read_async_event(const struct device *device, void *buffer)
{
    struct ib_uverbs_async_event_desc description = {0};
    struct ibv_async_event event;
    struct user_object *subject;

    if (ibv_get_async_event(device->context, &event) != 0)
        return -1;
    subject = subject_of(&event);
    description.event_type = event.event_type;
    description.element = subject ? subject->user_handle : (uint64_t)event.element.port_num;
    if (subject)
        __atomic_add_fetch(&subject->async_events, 1, __ATOMIC_RELAXED);
    ibv_ack_async_event(&event);
    memcpy(buffer, &description, sizeof(description));
    return sizeof(description);
}

static ssize_t read_completion_event(struct ibv_comp_channel *channel, void *buffer)
{
    struct ib_uverbs_comp_event_desc description;
    struct user_object *subject;
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(channel, &cq, &context) != 0)
        return -1;
    subject = context;
    description.cq_handle = subject->user_handle;
    __atomic_add_fetch(&subject->completion_events, 1, __ATOMIC_RELAXED);
    ibv_ack_cq_events(cq, 1);
    memcpy(buffer, &description, sizeof(description));
    return sizeof(description);
}

ssize_t file_read(const struct file *file, void *buffer, size_t size)
{
    if (file->kind == FILE_ASYNC_EVENTS && size >= sizeof(struct ib_uverbs_async_event_desc))
        return read_async_event(file->device, buffer);
    if (file->kind == FILE_CHANNEL && size >= sizeof(struct ib_uverbs_comp_event_desc))
        return read_completion_event(file->channel, buffer);
    errno = EINVAL;
    return -1;
}
