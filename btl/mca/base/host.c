#include "btl/mca/base/host.h"

#include <dlfcn.h>
#include <hwloc.h>
#include <opal/mca/dl/base/base.h>
#include <opal/runtime/opal_params.h>

#include "common/log.h"

enum { OLDEST_HWLOC_API = 0x20100, SIZE_WITHOUT_DEBUGGING = 2 * sizeof(void *) };

int compat_host_release;

struct variant {
    int major, minor;
    bool has_debugging, has_cuda;
};

static const struct variant ours = {OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_ENABLE_DEBUG,
                                    OPAL_CUDA_SUPPORT};

/* From 5.0, CUDA moves no field that we use. */
static bool cuda_matters(const struct variant *variant)
{
    return variant->major < 5;
}

static void describe(const struct variant *variant, char *text, size_t size)
{
    text_append(text, size, "Open MPI %d.%d", variant->major, variant->minor);
    if (cuda_matters(variant))
        text_append(text, size, variant->has_cuda ? " with CUDA" : " without CUDA");
    if (variant->has_debugging)
        text_append(text, size, " (--enable-debug)");
}

bool host_classes_fit(const struct host_class *classes, size_t count, char *problem, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        const opal_class_t *theirs = classes[i].theirs;

        if (theirs->cls_sizeof != classes[i].our_size) {
            text_append(problem, size, ", whose %s has %zu bytes in place of %zu", theirs->cls_name,
                        theirs->cls_sizeof, classes[i].our_size);
            return false;
        }
    }
    return true;
}

static bool classes_fit(char *problem, size_t size)
{
    const struct host_class classes[] = {
        HOST_CLASS(opal_object_t),    HOST_CLASS(opal_proc_t),
        HOST_CLASS(opal_convertor_t), HOST_CLASS(opal_list_t),
        HOST_CLASS(mca_base_var_t),   HOST_CLASS(mca_rcache_base_registration_t),
    };

    return host_classes_fit(classes, ARRAY_LENGTH(classes), problem, size);
}

static bool hwloc_fits(char *problem, size_t size)
{
    if (hwloc_get_api_version() >= OLDEST_HWLOC_API)
        return true;
    text_append(problem, size, ", whose hwloc is older than 2.1");
    return false;
}

static bool variant_fits(const struct variant *found, char *problem, size_t size)
{
    return (!cuda_matters(&ours) || found->has_cuda == ours.has_cuda) &&
           classes_fit(problem, size) && hwloc_fits(problem, size);
}

enum host_fit host_compare(const char *file, char *problem, size_t size)
{
    /* The component that loaded us. A site can replace opal_version_string, but not its version. */
    const mca_base_component_t *loader = (mca_base_component_t *)opal_dl_base_selected_component;
    enum host_fit fit = HOST_OF_OTHER_SERIES;

    snprintf(problem, size, "this %s was built for ", file);
    describe(&ours, problem, size);
    text_append(problem, size, ", and declines to run in ");
    if (loader) {
        const struct variant found = {loader->mca_component_major_version,
                                      loader->mca_component_minor_version,
                                      OBJ_CLASS(opal_object_t)->cls_sizeof > SIZE_WITHOUT_DEBUGGING,
                                      opal_built_with_cuda_support};

        compat_host_release = loader->mca_component_release_version;
        describe(&found, problem, size);
        if (found.major == ours.major && found.minor == ours.minor)
            fit = variant_fits(&found, problem, size) ? HOST_FITS : HOST_DIFFERS;
    } else {
        /* We have brought a libopen-pal of our own, which nobody has initialized. */
        text_append(problem, size, "another Open MPI");
    }
    text_append(problem, size,
                ". Build it again against the Open MPI in use: put that one's lib/pkgconfig in "
                "PKG_CONFIG_PATH, and run meson setup in a new folder.");
    return fit;
}

/* Nothing of Open MPI's can be trusted to tell, so the launcher's variables do. */
bool host_rank_is_first(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK") ?: getenv("SLURM_LOCALID");

    return !rank || strcmp(rank, "0") == 0;
}

/* The component is not linked to libmpi, which a language binding may have opened RTLD_LOCAL. */
void *host_symbol(const char *name)
{
    void *libmpi = dlopen(OPENMPI_LIBMPI, RTLD_LAZY | RTLD_NOLOAD);
    void *symbol = dlsym(libmpi ? libmpi : RTLD_DEFAULT, name);

    if (libmpi)
        dlclose(libmpi);
    return symbol;
}
