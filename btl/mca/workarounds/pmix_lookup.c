/*
 * Open MPI 4.1: opal_pmix.lookup_nb fails whenever the heap is dirty. Its lk_cbfunc, in each of the
 * pmix components, ignores the status that PMIx passes, and reports a field that nothing has set.
 * So the lookup goes straight to the PMIx library that the component has loaded. A bundled PMIx
 * hides its symbols, and there the faulty function is all that is left.
 *
 * The headers of PMIx need not be installed, so the little that is read
 * of an answer is declared here. The PMIx standard fixes the layout.
 */
#include "btl/mca/base/runtime.h"

#if BTL_VERSION < 330

#include <dlfcn.h>
#include <opal/mca/pmix/pmix.h>

enum { STATUS_SUCCESS = 0, TYPE_BYTE_OBJECT = 27 };

/* The start of a pmix_pdata_t. */
struct published {
    char publisher_namespace[256];
    uint32_t publisher_rank;
    char key[512];
    struct {
        uint16_t type;
        const char *bytes;
        size_t size;
    } value;
};

typedef void answer_callback(int status, struct published *found, size_t count, void *argument);
typedef int lookup_function(char **keys, const void *info, size_t info_count,
                            answer_callback *callback, void *argument);

static void take_answer(int status, struct published *found, size_t count, void *callback)
{
    bool valid = status == STATUS_SUCCESS && count > 0 && found->value.type == TYPE_BYTE_OBJECT;

    ((runtime_found_callback *)callback)(valid ? found->value.bytes : NULL,
                                         valid ? found->value.size : 0);
}

static void take_opal_answer(int status, opal_list_t *found, void *callback)
{
    const opal_value_t *value = status == OPAL_SUCCESS && found && !opal_list_is_empty(found)
                                    ? &((opal_pmix_pdata_t *)opal_list_get_first(found))->value
                                    : NULL;
    bool valid = value && value->type == OPAL_BYTE_OBJECT;

    ((runtime_found_callback *)callback)(valid ? value->data.bo.bytes : NULL,
                                         valid ? value->data.bo.size : 0);
}

static lookup_function *look_up;

void runtime_find_symbols(void)
{
    look_up = dlsym(RTLD_DEFAULT, "PMIx_Lookup_nb");
}

bool runtime_look_up(char **keys, runtime_found_callback *callback)
{
    if (look_up)
        return look_up(keys, NULL, 0, take_answer, callback) == STATUS_SUCCESS;
    /* Absent under the launchers that speak PMI-1 or PMI-2. */
    return opal_pmix.lookup_nb &&
           opal_pmix.lookup_nb(keys, NULL, take_opal_answer, callback) == OPAL_SUCCESS;
}

#endif
