/*
 * Preloaded, this makes Open MPI look like another: by $OTHER_HOST, one of the next series, the
 * next patch release, or one whose convertor is larger.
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
    const char *disguise = getenv("OTHER_HOST") ?: "";

    if (strcmp(disguise, "release") == 0) {
        if (file && strstr(file, "mca_pml_lean"))
            opal_dl_base_selected_component->base_version.mca_component_release_version++;
    } else if (file && strstr(file, "mca_btl_verbs")) {
        if (strcmp(disguise, "series") == 0)
            opal_dl_base_selected_component->base_version.mca_component_major_version++;
        else
            OBJ_CLASS(opal_convertor_t)->cls_sizeof += 8;
    }
    return real(file, mode);
}
