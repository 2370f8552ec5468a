/* A PML reads structures that move between patch releases, so it asks more than the BTL does. */
#include "btl/mca/pml/calls.h"

#include "btl/mca/base/host.h"
#include "common/log.h"

bool lean_fits_host(char *problem, size_t size)
{
    const struct host_class classes[] = {
        HOST_CLASS(ompi_communicator_t), HOST_CLASS(ompi_group_t),
        HOST_CLASS(ompi_datatype_t),     HOST_CLASS(ompi_request_t),
        HOST_CLASS(ompi_message_t),      HOST_CLASS(mca_bml_base_endpoint_t),
        HOST_CLASS(opal_free_list_t),    HOST_CLASS(opal_hash_table_t),
    };

    if (host_compare("mca_pml_lean.so", problem, size) != HOST_FITS)
        return false;
    snprintf(
        problem, size,
        "this mca_pml_lean.so was built for Open MPI %d.%d.%d, and declines to run in Open MPI "
        "%d.%d.%d",
        OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION, OMPI_MAJOR_VERSION,
        OMPI_MINOR_VERSION, compat_host_release);
    if (compat_host_release == OMPI_RELEASE_VERSION &&
        host_classes_fit(classes, ARRAY_LENGTH(classes), problem, size))
        return true;
    text_append(problem, size, ". Build it again with the headers of the Open MPI in use.");
    return false;
}
