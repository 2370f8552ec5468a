/* Verbs that fail on demand. */
#ifndef SOFTIB_MODEL_CALL_H
#define SOFTIB_MODEL_CALL_H

enum verb {
    VERB_GET_DEVICE_LIST,
    VERB_OPEN_DEVICE,
    VERB_QUERY_DEVICE,
    VERB_QUERY_PORT,
    VERB_QUERY_GID,
    VERB_QUERY_GID_TABLE,
    VERB_QUERY_PKEY,
    VERB_ALLOC_PD,
    VERB_OPEN_XRCD,
    VERB_REG_MR,
    VERB_CREATE_COMP_CHANNEL,
    VERB_CREATE_CQ,
    VERB_RESIZE_CQ,
    VERB_REQ_NOTIFY_CQ,
    VERB_CREATE_SRQ,
    VERB_MODIFY_SRQ,
    VERB_QUERY_SRQ,
    VERB_CREATE_QP,
    VERB_OPEN_QP,
    VERB_MODIFY_QP,
    VERB_QUERY_QP,
    VERB_CREATE_AH,
    VERB_POST_SEND,
    VERB_POST_RECV,
    VERB_POST_SRQ_RECV,
    VERB_DEALLOC_PD,
    VERB_CLOSE_XRCD,
    VERB_DEREG_MR,
    VERB_DESTROY_COMP_CHANNEL,
    VERB_DESTROY_CQ,
    VERB_DESTROY_SRQ,
    VERB_DESTROY_QP,
    VERB_DESTROY_AH,
    VERB_COUNT,
};

struct failing_call {
    unsigned countdown; /* 0 when disarmed */
    int host, error;
};

/* Counts a call made on `host`. Returns the error that it must fail with, or 0. */
int call_injected_error(enum verb verb, int host);

#endif
