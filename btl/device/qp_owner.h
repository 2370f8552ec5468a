/* What a QP's async events lead back to. */
#ifndef BTL_DEVICE_QP_OWNER_H
#define BTL_DEVICE_QP_OWNER_H

#include "async/device.h"
#include "common/verbs/qp.h"

/* It lies inside the structure that `kind` names. */
struct qp_owner {
    struct async_qp mark;
    enum {
        OWNER_SEND_QUEUE,
        OWNER_XRC_RECV,
        OWNER_UD,
        OWNER_ATOMIC_REQUESTER,
        OWNER_ATOMIC_RESPONDER
    } kind;
};

#endif
