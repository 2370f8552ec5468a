/* What Open MPI calls. ompi/mca/pml/pml.h describes each function. */
#ifndef BTL_MCA_PML_CALLS_H
#define BTL_MCA_PML_CALLS_H

#include "btl/mca/pml/series.h"

/* arrive.c */
int arrivals_register(void);
void arrivals_stop(void);
int lean_add_comm(ompi_communicator_t *comm);
int lean_del_comm(ompi_communicator_t *comm);

/* send.c */
int lean_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int lean_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
               mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle);
int lean_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                    mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                    ompi_request_t **handle);

/* receive.c */
int lean_recv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
              ompi_communicator_t *comm, ompi_status_public_t *status);
int lean_irecv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
               ompi_communicator_t *comm, ompi_request_t **handle);
int lean_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                    ompi_communicator_t *comm, ompi_request_t **handle);
int lean_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **matched,
               ompi_status_public_t *status);
int lean_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **matched,
                ompi_request_t **handle);

/* probe.c */
int lean_iprobe(int source, int tag, ompi_communicator_t *comm, int *is_found,
                ompi_status_public_t *status);
int lean_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int lean_improbe(int source, int tag, ompi_communicator_t *comm, int *is_found,
                 ompi_message_t **matched, ompi_status_public_t *status);
int lean_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **matched,
                ompi_status_public_t *status);

/* host.c: whether this is the Open MPI that we were built for. If not, `problem` says so. */
bool lean_fits_host(char *problem, size_t size);

#endif
