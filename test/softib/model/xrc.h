/*
 * XRC: domains, and the receive QPs that processes share.
 *
 * A receive QP belongs to no context and no process. Each user has a hold on it, which is what the
 * user's ibv_qp stands for. A domain is only an identity that its openings have in common, so
 * neither needs a count that a killed process could leave wrong.
 */
#ifndef SOFTIB_MODEL_XRC_H
#define SOFTIB_MODEL_XRC_H

#include <sys/stat.h>

#include "transport.h"

/* One opening of a domain. */
struct xrcd {
    struct object object;
    uint32_t domain;
    bool has_file;
    dev_t device;
    ino_t inode;
};

/* It has the number of its QP, and so lies in one chain of the table with that QP's other holds. */
struct hold {
    struct object object;
    ref_t qp, xrcd;
};

/* An opening of the domain that `file` names on the adapter, or NULL. */
const struct xrcd *xrcd_find(int adapter, const struct stat *file);
/* `file` is NULL for a private domain. */
struct xrcd *xrcd_new(struct object *context, const struct stat *file, void *handle);

/* The caller takes the first hold. */
struct qp *xrc_receiver_new(const struct xrcd *xrcd);
struct hold *hold_new(struct qp *qp, struct xrcd *xrcd, void *handle);
/* The last hold takes the QP with it. */
void hold_fini(struct hold *hold);

/* The SRQ that a request names, if the receive QP can use it. Explains a mistake. */
struct srq *xrc_find_srq(const struct qp *qp, const struct packet *packet, uint32_t number);
/* A packet has come to a QP of another type than it is meant for. */
void xrc_explain_wrong_type(struct qp *qp, const struct packet *packet);

#endif
