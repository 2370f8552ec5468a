/* Preloaded, this makes Open MPI look like the other series: it has a symbol that only that has. */
#include <mpi.h>

#if OMPI_MAJOR_VERSION >= 5
char opal_pmix;
#else
char mca_btl_base_am_rdma_init;
#endif
