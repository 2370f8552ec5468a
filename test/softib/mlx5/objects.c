/* The handles by which a client names objects, and the locked memory that its queues take. */
#include <unistd.h>

#include "driver.h"
#include "test/softib/model/memory.h"

/* A handle is the reference of the model's object. */
void *handle_lookup(const struct device *device, enum object_kind kind, uint32_t handle)
{
    LOCK_UNTIL_RETURN();
    const struct object *object = at(handle);

    if (!handle || handle >= arena->top || !object->block.serial ||
        object->context != ref_of(context_behind(device->context)))
        return NULL;
    return object->kind == kind || (kind == OBJECT_QP && object->kind == OBJECT_HOLD)
               ? object->handle
               : NULL;
}

struct process *device_owner(const struct device *device)
{
    return at(context_behind(device->context)->mailbox.object.process);
}

/* The kernel pins a page of doorbell records once, however many queues have a record in it. */
static size_t record_charge(const struct device *device, const struct user_object *object)
{
    const struct user_object *other;

    LIST_FOREACH (other, &device->objects, link)
        if (other != object && other->record_page == object->record_page)
            return 0;
    return object->record_page ? getpagesize() : 0;
}

static bool charge(struct device *device, struct user_object *object, size_t bytes,
                   uintptr_t record_page)
{
    uint64_t limit = site_lock_limit(device_owner(device));
    LOCK_UNTIL_RETURN();
    struct process *owner = device_owner(device);
    size_t for_record = 0;

    if (!object->record_page)
        for_record = record_charge(device, &(struct user_object){.record_page = record_page});
    /* A CQ that is resized has both buffers for a moment. */
    if (owner->pinned_bytes + bytes + for_record > limit)
        return false;
    owner->pinned_bytes += bytes + for_record - object->pinned_bytes;
    fabric->stats.queue_bytes += bytes - object->pinned_bytes;
    object->pinned_bytes = bytes;
    object->record_page = record_page;
    return true;
}

static int pin(struct device *device, struct user_object *object, char *buffer, size_t size,
               uintptr_t record_page)
{
    size_t bytes = pinned_size(buffer, size);
    int error = populate_pages(buffer - (uintptr_t)buffer % getpagesize(), bytes, true);

    return error ? error : charge(device, object, bytes, record_page) ? 0 : ENOMEM;
}

struct user_object *user_object_new(struct device *device, uint64_t user_handle,
                                    const struct client_queue *queue, size_t size)
{
    struct user_object *object = calloc(1, sizeof(*object));
    uintptr_t record = size ? (uintptr_t)queue->record : 0;

    if (!object)
        return NULL;
    object->user_handle = user_handle;
    arena_lock();
    LIST_INSERT_HEAD(&device->objects, object, link);
    arena_unlock();
    if (size &&
        verb_result(pin(device, object, queue->buffer, size, record - record % getpagesize()))) {
        user_object_free(device, object);
        return NULL;
    }
    return object;
}

int user_object_repin(struct device *device, struct user_object *object, char *buffer, size_t size)
{
    return pin(device, object, buffer, size, object->record_page);
}

void user_object_free(struct device *device, struct user_object *object)
{
    int error = errno;

    arena_lock();
    fabric->stats.queue_bytes -= object->pinned_bytes;
    device_owner(device)->pinned_bytes -= object->pinned_bytes + record_charge(device, object);
    LIST_REMOVE(object, link);
    arena_unlock();
    free(object);
    errno = error;
}
