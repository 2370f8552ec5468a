/*
 * Preloaded, this makes Open MPI look like another: by $OTHER_HOST, one of the next series, or one
 * whose convertor is larger.
 */
#include <opal_config.h>

#include <dlfcn.h>
#include <opal/datatype/opal_convertor.h>
#include <opal/mca/dl/base/base.h>
#include <stdlib.h>
#include <string.h>

/* The disguise goes on as Open MPI loads the component. */
void *dlopen(const char *file, int mode)
{
    void *(*real)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");

    if (file && strstr(file, "mca_btl_verbs")) {
        if (strcmp(getenv("OTHER_HOST") ?: "", "series") == 0)
            opal_dl_base_selected_component->base_version.mca_component_major_version++;
        else
            OBJ_CLASS(opal_convertor_t)->cls_sizeof += 8;
    }
    return real(file, mode);
}
