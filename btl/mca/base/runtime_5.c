/* The runtime of Open MPI 5.0 and 6.0, which is PMIx itself. */
#include "btl/mca/base/runtime.h"

#if BTL_VERSION >= 330

#include <ompi/proc/proc.h>
#include <ompi/runtime/mpiruntime.h>
#include <opal/mca/pmix/pmix-internal.h>

#include "btl/mca/base/host.h"

unsigned runtime_job_size(void)
{
    return opal_process_info.num_procs;
}

void runtime_abort(const char *reason)
{
    PMIx_Abort(1, reason, NULL, 0);
}

/* Open MPI 6 has no proc for a process of a job that this one has not met. */
bool runtime_is_dead(opal_process_name_t process)
{
    const ompi_proc_t *proc = (ompi_proc_t *)opal_proc_for_name(process);

    return proc && !proc->proc_active;
}

static const volatile int32_t *mpi_state, *instance_count;

void runtime_find_symbols(void)
{
    mpi_state = host_symbol("ompi_mpi_state");
    instance_count = host_symbol("ompi_instance_count");
}

bool runtime_has_session(void)
{
    int32_t state = mpi_state ? *mpi_state : OMPI_MPI_STATE_NOT_INITIALIZED;
    bool has_world =
        state != OMPI_MPI_STATE_NOT_INITIALIZED && state != OMPI_MPI_STATE_FINALIZE_COMPLETED;

    return instance_count && *instance_count > (has_world ? 1 : 0);
}

bool runtime_ends_with_fence(void)
{
    return !mpi_state || (*mpi_state >= OMPI_MPI_STATE_FINALIZE_STARTED &&
                          *mpi_state < OMPI_MPI_STATE_FINALIZE_COMPLETED);
}

int runtime_put(const char *key, void *bytes, size_t length)
{
    int status;

    OPAL_MODEX_SEND_STRING(status, PMIX_GLOBAL, key, bytes, length);
    return status;
}

/*
 * The peer's host waits for a key that the peer has not put, which is for ever if the peer lacks
 * this component. The limit is on that wait alone. After a fence, a missing key will never come.
 * The numbers are odd, so as not to fall due together with PRRTE's check on every other second.
 */
enum { SECONDS_AFTER_FENCE = 3, SECONDS_WITHOUT_FENCE = 121 };

size_t runtime_get(opal_process_name_t process, const char *key, bool may_wait, void *bytes,
                   size_t size)
{
    int seconds = opal_pmix_base_async_modex ? SECONDS_WITHOUT_FENCE : SECONDS_AFTER_FENCE;
    pmix_info_t directive;
    pmix_proc_t owner;
    pmix_value_t *found = NULL;
    size_t length = 0;

    OPAL_PMIX_CONVERT_NAME(&owner, &process);
    if (may_wait)
        PMIX_INFO_LOAD(&directive, PMIX_TIMEOUT, &seconds, PMIX_INT);
    else
        PMIX_INFO_LOAD(&directive, PMIX_OPTIONAL, NULL, PMIX_BOOL);
    if (PMIx_Get(&owner, key, &directive, 1, &found) != PMIX_SUCCESS || !found)
        return 0;
    if (found->type == PMIX_BYTE_OBJECT && found->data.bo.bytes) {
        length = MIN(found->data.bo.size, size);
        memcpy(bytes, found->data.bo.bytes, length);
    }
    PMIX_VALUE_RELEASE(found);
    return length;
}

/* PMIx may read the arguments of a request until it has answered, so each has its own copy. */
struct prefetch {
    pmix_proc_t process;
    runtime_done_callback *callback;
    void *argument;
};

struct publication {
    pmix_info_t info;
    char bytes[];
};

static void end_prefetch(pmix_status_t status UNUSED, pmix_value_t *value UNUSED, void *argument)
{
    struct prefetch *prefetch = argument;

    prefetch->callback(prefetch->argument);
    free(prefetch);
}

bool runtime_prefetch(opal_process_name_t process, const char *key, runtime_done_callback *callback,
                      void *argument)
{
    struct prefetch *prefetch = malloc(sizeof *prefetch);

    if (!prefetch)
        return false;
    *prefetch = (struct prefetch){.callback = callback, .argument = argument};
    OPAL_PMIX_CONVERT_NAME(&prefetch->process, &process);
    if (PMIx_Get_nb(&prefetch->process, key, NULL, 0, end_prefetch, prefetch) == PMIX_SUCCESS)
        return true;
    free(prefetch);
    return false;
}

static void end_request(pmix_status_t status UNUSED, void *arguments)
{
    free(arguments);
}

void runtime_replace(char **keys, const void *bytes, size_t length)
{
    struct publication *publication = calloc(1, sizeof *publication + length);

    if (!publication)
        return;
    memcpy(publication->bytes, bytes, length);

    pmix_info_t info = {
        .value = {.type = PMIX_BYTE_OBJECT, .data.bo = {publication->bytes, length}}};
    PMIx_Load_key(info.key, keys[0]);
    publication->info = info;
    /* The runtime serves requests in order. */
    PMIx_Unpublish_nb(keys, NULL, 0, end_request, NULL);
    if (PMIx_Publish_nb(&publication->info, 1, end_request, publication) != PMIX_SUCCESS)
        free(publication);
}

static void take_answer(pmix_status_t status, pmix_pdata_t found[], size_t count, void *callback)
{
    bool valid = status == PMIX_SUCCESS && count > 0 && found->value.type == PMIX_BYTE_OBJECT;

    ((runtime_found_callback *)callback)(valid ? found->value.data.bo.bytes : NULL,
                                         valid ? found->value.data.bo.size : 0);
}

bool runtime_look_up(char **keys, runtime_found_callback *callback)
{
    return PMIx_Lookup_nb(keys, NULL, 0, take_answer, callback) == PMIX_SUCCESS;
}

#endif
