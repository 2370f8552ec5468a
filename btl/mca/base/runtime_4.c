/* The runtime of Open MPI 4.1, behind opal_pmix. The lookup is in workarounds/pmix_lookup.c. */
#include "btl/mca/base/runtime.h"

#if BTL_VERSION < 330

#include <opal/mca/pmix/pmix.h>

unsigned runtime_job_size(void)
{
    opal_process_name_t job = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = OPAL_VPID_WILDCARD};
    uint32_t size = 0, *result = &size;
    int status;

    OPAL_MODEX_RECV_VALUE_OPTIONAL(status, OPAL_PMIX_JOB_SIZE, &job, &result, OPAL_UINT32);
    return status == OPAL_SUCCESS ? size : 0;
}

void runtime_abort(const char *reason)
{
    opal_pmix.abort(1, reason, NULL);
}

/* This series has neither ULFM nor sessions. */
bool runtime_is_dead(opal_process_name_t process UNUSED)
{
    return false;
}

bool runtime_has_session(void)
{
    return false;
}

bool runtime_ends_with_fence(void)
{
    return true;
}

int runtime_put(const char *key, void *bytes, size_t length)
{
    int status;

    OPAL_MODEX_SEND_STRING(status, OPAL_PMIX_GLOBAL, (char *)key, bytes, length);
    return status;
}

/* The value only borrows its key and data, so neither it nor the list may be destructed. */
static opal_list_t *list_of(opal_list_t *list, opal_value_t *value, const char *key,
                            opal_data_type_t type)
{
    OBJ_CONSTRUCT(list, opal_list_t);
    OBJ_CONSTRUCT(value, opal_value_t);
    value->key = (char *)key;
    value->type = type;
    opal_list_append(list, &value->super);
    return list;
}

size_t runtime_get(opal_process_name_t process, const char *key, bool may_wait, void *bytes,
                   size_t size)
{
    opal_list_t directives;
    opal_value_t optional, *found = NULL;
    size_t length = 0;

    list_of(&directives, &optional, OPAL_PMIX_OPTIONAL, OPAL_BOOL);
    optional.data.flag = true;
    if (opal_pmix.get(&process, key, may_wait ? NULL : &directives, &found) != OPAL_SUCCESS ||
        !found)
        return 0;
    if (found->type == OPAL_BYTE_OBJECT && found->data.bo.bytes) {
        length = MIN((size_t)found->data.bo.size, size);
        memcpy(bytes, found->data.bo.bytes, length);
    }
    OBJ_RELEASE(found);
    return length;
}

struct prefetch {
    runtime_done_callback *callback;
    void *argument;
};

static void end_prefetch(int status UNUSED, opal_value_t *value UNUSED, void *argument)
{
    struct prefetch *prefetch = argument;

    prefetch->callback(prefetch->argument);
    free(prefetch);
}

bool runtime_prefetch(opal_process_name_t process, const char *key, runtime_done_callback *callback,
                      void *argument)
{
    struct prefetch *prefetch = opal_pmix.get_nb ? malloc(sizeof *prefetch) : NULL;

    if (!prefetch)
        return false;
    *prefetch = (struct prefetch){callback, argument};
    if (opal_pmix.get_nb(&process, key, NULL, end_prefetch, prefetch) == OPAL_SUCCESS)
        return true;
    free(prefetch);
    return false;
}

void runtime_replace(char **keys, const void *bytes, size_t length)
{
    opal_list_t values;
    opal_value_t value;

    if (!opal_pmix.unpublish_nb || !opal_pmix.publish_nb)
        return;
    list_of(&values, &value, keys[0], OPAL_BYTE_OBJECT);
    value.data.bo = (opal_byte_object_t){.size = (int32_t)length, .bytes = (uint8_t *)bytes};
    /* The runtime serves requests in order, and publish_nb copies the value. */
    opal_pmix.unpublish_nb(keys, NULL, NULL, NULL);
    opal_pmix.publish_nb(&values, NULL, NULL);
}

#endif
