#include "handle.h"

#include <time.h>

/* How long another thread is given to acknowledge an event that it has fetched. */
enum { ACKNOWLEDGEMENT_WAIT_MS = 2000 };

void report_stale_handle(void)
{
    misuse("libibverbs", "an object was used after it was destroyed, or its context closed");
    abort();
}

int command_error(enum verb verb, const void *object)
{
    const struct adapter *adapter = adapter_at(((const struct object *)object)->adapter);
    bool out_of_regions = verb == VERB_REG_MR && adapter->live[OBJECT_MR] >= fabric->profile.max_mr;
    int error = injected_error(verb, object);

    return !error && (context_of(object)->dead || out_of_regions) ? EIO : error;
}

void *handle_new(size_t size)
{
    site_step(SOFTIB_STEP_CONTROL);
    return calloc(1, size);
}

void *handle_result(void *handle, int error)
{
    if (!error)
        return handle;
    free(handle);
    errno = error;
    return NULL;
}

static bool awaits_another_thread(const void *handle, ref_t ref)
{
    LOCK_UNTIL_RETURN();
    const struct object *object = object_behind(handle, ref);

    return object->unacknowledged_events && !pthread_equal(object->event_reader, pthread_self());
}

static int destroy(enum verb verb, struct object *object)
{
    LOCK_UNTIL_RETURN();
    int error = injected_error(verb, object);

    if (error)
        return error;
    if (object->users) {
        misuse(softib_verb_name(verb), "it is still in use by %u other objects", object->users);
        return EBUSY;
    }
    if (object->unacknowledged_events) {
        misuse(softib_verb_name(verb),
               "this would sleep for ever, as %u of its events are not acknowledged",
               object->unacknowledged_events);
        return EDEADLK;
    }
    object_destroy(object);
    return 0;
}

int handle_destroy(enum verb verb, void *handle, ref_t ref)
{
    int error;

    site_step(SOFTIB_STEP_CONTROL);
    for (int i = 0; awaits_another_thread(handle, ref) && i < ACKNOWLEDGEMENT_WAIT_MS; i++)
        nanosleep(&(struct timespec){.tv_nsec = NANOSECONDS(MILLISECOND)}, NULL);
    error = destroy(verb, at(ref));
    if (!error)
        free(handle);
    return verb_result(error);
}
