#include "call.h"

#include <errno.h>
#include <string.h>

#include "fabric.h"

static const char *const verb_names[VERB_COUNT] = {
    [VERB_GET_DEVICE_LIST] = "ibv_get_device_list",
    [VERB_OPEN_DEVICE] = "ibv_open_device",
    [VERB_QUERY_DEVICE] = "ibv_query_device",
    [VERB_QUERY_PORT] = "ibv_query_port",
    [VERB_QUERY_GID] = "ibv_query_gid",
    [VERB_QUERY_GID_TABLE] = "ibv_query_gid_table",
    [VERB_QUERY_PKEY] = "ibv_query_pkey",
    [VERB_ALLOC_PD] = "ibv_alloc_pd",
    [VERB_OPEN_XRCD] = "ibv_open_xrcd",
    [VERB_REG_MR] = "ibv_reg_mr",
    [VERB_CREATE_COMP_CHANNEL] = "ibv_create_comp_channel",
    [VERB_CREATE_CQ] = "ibv_create_cq",
    [VERB_RESIZE_CQ] = "ibv_resize_cq",
    [VERB_REQ_NOTIFY_CQ] = "ibv_req_notify_cq",
    [VERB_CREATE_SRQ] = "ibv_create_srq",
    [VERB_MODIFY_SRQ] = "ibv_modify_srq",
    [VERB_QUERY_SRQ] = "ibv_query_srq",
    [VERB_CREATE_QP] = "ibv_create_qp",
    [VERB_OPEN_QP] = "ibv_open_qp",
    [VERB_MODIFY_QP] = "ibv_modify_qp",
    [VERB_QUERY_QP] = "ibv_query_qp",
    [VERB_CREATE_AH] = "ibv_create_ah",
    [VERB_POST_SEND] = "ibv_post_send",
    [VERB_POST_RECV] = "ibv_post_recv",
    [VERB_POST_SRQ_RECV] = "ibv_post_srq_recv",
    [VERB_DEALLOC_PD] = "ibv_dealloc_pd",
    [VERB_CLOSE_XRCD] = "ibv_close_xrcd",
    [VERB_DEREG_MR] = "ibv_dereg_mr",
    [VERB_DESTROY_COMP_CHANNEL] = "ibv_destroy_comp_channel",
    [VERB_DESTROY_CQ] = "ibv_destroy_cq",
    [VERB_DESTROY_SRQ] = "ibv_destroy_srq",
    [VERB_DESTROY_QP] = "ibv_destroy_qp",
    [VERB_DESTROY_AH] = "ibv_destroy_ah",
};

const char *softib_verb_name(unsigned index)
{
    return index < VERB_COUNT ? verb_names[index] : NULL;
}

int softib_fail_call(int host, const char *verb, unsigned nth, int error)
{
    LOCK_UNTIL_RETURN();

    if (host < SOFTIB_ANY_HOST || host >= fabric->hosts || (nth && error <= 0))
        return EINVAL;
    for (int i = 0; i < VERB_COUNT; i++) {
        if (strcmp(verb, verb_names[i]) == 0) {
            fabric->failing_calls[i] = (struct failing_call){nth, host, error};
            return 0;
        }
    }
    return EINVAL;
}

int call_injected_error(enum verb verb, int host)
{
    struct failing_call *call = &fabric->failing_calls[verb];

    if (!call->countdown || (call->host != SOFTIB_ANY_HOST && call->host != host))
        return 0;
    return --call->countdown ? 0 : call->error;
}
