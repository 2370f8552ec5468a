/* The way to one process: the BTL that the BML ranks first, and what that BTL has refused. */
#ifndef BTL_MCA_PML_ROUTE_H
#define BTL_MCA_PML_ROUTE_H

#include "btl/mca/pml/data.h"
#include "btl/mca/pml/header.h"

/* Above ob1's tags. A kind of header is added to it. */
enum { ROUTE_FIRST_TAG = MCA_BTL_TAG_PML + 16 };
enum { ROUTE_FLAGS = MCA_BTL_DES_FLAGS_PRIORITY | MCA_BTL_DES_FLAGS_BTL_OWNERSHIP };

/* An operation with something to send. */
struct outgoing {
    STAILQ_ENTRY(outgoing) entry;
    /* Returns false if the BTL refused, and is then called again from progress. */
    bool (*attempt)(struct outgoing *outgoing);
};

struct route {
    /* Less data than this may go straight to `sendi`. It is 0 while there is a backlog. */
    size_t immediate_limit;
    mca_btl_base_module_sendi_fn_t sendi; /* or NULL */
    mca_btl_base_module_t *btl;
    struct mca_btl_base_endpoint_t *endpoint;
    size_t eager_limit; /* headers included */
    bool can_get, is_backlogged;
    STAILQ_HEAD(, outgoing) backlog;
    STAILQ_ENTRY(route) entry;
};

/* One message for a BTL. */
struct parcel {
    enum header_kind kind;
    const void *header;
    size_t header_size;
    const struct data *data; /* or NULL */
    size_t offset, length;   /* route_send cuts the length to what it has packed */
    /* If not NULL, this follows ROUTE_PENDING, perhaps before route_send has returned. */
    mca_btl_base_completion_fn_t on_sent;
    void *owner; /* the descriptor's des_cbdata */
};

enum route_outcome {
    ROUTE_REFUSED,
    ROUTE_PENDING, /* the message needs more progress on this side */
    ROUTE_SENT,
};

void routes_start(void);
void routes_stop(void);
/* Returns NULL if no BTL reaches the process, which the BML has then reported. */
struct route *route_to(ompi_proc_t *proc);

enum route_outcome route_send(struct route *route, struct parcel *parcel);
/* For `on_sent`: the parcel's owner, or NULL if MPI is ending. Ends the job on a failure. */
void *route_owner(const mca_btl_base_descriptor_t *descriptor, int status);
/* Makes the attempt now, or after those that are waiting, and until it succeeds. */
void route_submit(struct route *route, struct outgoing *outgoing);

/* Returns false if the data cannot take part in a get. The handle is NULL where none is needed. */
bool route_register(struct route *route, const struct data *data, size_t length, uint32_t access,
                    mca_btl_base_registration_handle_t **handle);
void route_deregister(struct route *route, mca_btl_base_registration_handle_t **handle);

#endif
