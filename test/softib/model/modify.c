/* ibv_modify_qp(): which transitions exist, and what each needs and allows. */
#include <errno.h>

#include "chaos.h"
#include "report.h"
#include "transport.h"

#define CALL "ibv_modify_qp"
#define PRIVILEGED_QKEY 0x80000000U

enum {
    RC_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    RC_RESPONDER = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    RC_REQUESTER = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                   IBV_QP_MAX_QP_RD_ATOMIC,
    RC_RUNNING = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_ALT_PATH |
                 IBV_QP_PATH_MIG_STATE,
    /* What the kernel drops from the mask of an XRC QP, which has only the other half. */
    XRC_SEND_IGNORED = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    XRC_RECV_IGNORED = IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
    UD_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
    UD_RUNNING = IBV_QP_CUR_STATE | IBV_QP_QKEY,
};

static const struct transition {
    enum ibv_qp_type type;
    enum ibv_qp_state from, to;
    unsigned required, optional;
} transitions[] = {
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, RC_INIT, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, RC_INIT},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR, RC_RESPONDER,
     IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS, RC_REQUESTER, RC_RUNNING},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, RC_RUNNING},
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, UD_INIT, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, UD_INIT},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, UD_RUNNING},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, UD_RUNNING},
    {IBV_QPT_UD, IBV_QPS_SQE, IBV_QPS_RTS, 0, UD_RUNNING},
};

static const char *first_attribute_name(unsigned mask)
{
    static const char *const names[] = {
        "STATE",
        "CUR_STATE",
        "EN_SQD_ASYNC_NOTIFY",
        "ACCESS_FLAGS",
        "PKEY_INDEX",
        "PORT",
        "QKEY",
        "AV",
        "PATH_MTU",
        "TIMEOUT",
        "RETRY_CNT",
        "RNR_RETRY",
        "RQ_PSN",
        "MAX_QP_RD_ATOMIC",
        "ALT_PATH",
        "MIN_RNR_TIMER",
        "SQ_PSN",
        "MAX_DEST_RD_ATOMIC",
        "PATH_MIG_STATE",
        "CAP",
        "DEST_QPN",
    };
    size_t bit = __builtin_ctz(mask);

    return bit < ARRAY_LENGTH(names) ? names[bit] : "(unknown)";
}

static unsigned ignored_attributes(const struct qp *qp)
{
    return qp->type == IBV_QPT_XRC_SEND   ? XRC_SEND_IGNORED
           : qp->type == IBV_QPT_XRC_RECV ? XRC_RECV_IGNORED
                                          : 0;
}

/* The kernel's rows for XRC are those for RC, less the ignored attributes. */
static const struct transition *find_transition(const struct qp *qp, enum ibv_qp_state to)
{
    static const struct transition unconditional;
    enum ibv_qp_type type = qp->type == IBV_QPT_UD ? IBV_QPT_UD : IBV_QPT_RC;

    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && qp->state != IBV_QPS_RESET))
        return &unconditional;
    for (size_t i = 0; i < ARRAY_LENGTH(transitions); i++)
        if (transitions[i].type == type && transitions[i].from == qp->state &&
            transitions[i].to == to)
            return &transitions[i];
    return NULL;
}

static int check_transition(const struct qp *qp, enum ibv_qp_state to, unsigned mask)
{
    const struct transition *transition = find_transition(qp, to);
    const char *from_name = qp_state_name(qp->state), *to_name = qp_state_name(to);
    unsigned missing, excess;

    /* No misuse: a QP can fail at any moment, unknown to the caller. */
    if (qp->state == IBV_QPS_ERR &&
        (to == IBV_QPS_RTR || to == IBV_QPS_RTS || !(mask & IBV_QP_STATE)))
        return EINVAL;
    if (!transition)
        return misuse(CALL, "a QP cannot go from %s to %s", from_name, to_name);
    missing = transition->required & ~(mask | ignored_attributes(qp));
    excess = mask & ~(transition->required | transition->optional | IBV_QP_STATE);
    if (missing)
        return misuse(CALL, "%s to %s needs IBV_QP_%s", from_name, to_name,
                      first_attribute_name(missing));
    if (excess)
        return misuse(CALL, "%s to %s does not take IBV_QP_%s", from_name, to_name,
                      first_attribute_name(excess));
    return 0;
}

static int check_ranges(const struct ibv_qp_attr *attr, unsigned mask)
{
    const struct {
        const char *name;
        unsigned attribute, value, least, most;
    } ranges[] = {
        {"port_num", IBV_QP_PORT, attr->port_num, 1, fabric->ports_per_adapter},
        {"pkey_index", IBV_QP_PKEY_INDEX, attr->pkey_index, 0, PKEY_TABLE_LENGTH - 1},
        {"path_mtu", IBV_QP_PATH_MTU, attr->path_mtu, IBV_MTU_256, IBV_MTU_4096},
        {"dest_qp_num", IBV_QP_DEST_QPN, attr->dest_qp_num, 0, NUMBER_MASK},
        {"timeout", IBV_QP_TIMEOUT, attr->timeout, 0, 31},
        {"retry_cnt", IBV_QP_RETRY_CNT, attr->retry_cnt, 0, 7},
        {"rnr_retry", IBV_QP_RNR_RETRY, attr->rnr_retry, 0, 7},
        {"min_rnr_timer", IBV_QP_MIN_RNR_TIMER, attr->min_rnr_timer, 0, 31},
        {"max_rd_atomic", IBV_QP_MAX_QP_RD_ATOMIC, attr->max_rd_atomic, 0,
         fabric->profile.max_rd_atomic},
        {"max_dest_rd_atomic", IBV_QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic, 0,
         fabric->profile.max_rd_atomic},
        {"alt_pkey_index", IBV_QP_ALT_PATH, attr->alt_pkey_index, 0, PKEY_TABLE_LENGTH - 1},
        {"alt_timeout", IBV_QP_ALT_PATH, attr->alt_timeout, 0, 31},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(ranges); i++)
        if ((mask & ranges[i].attribute) &&
            (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most))
            return misuse(CALL, "%s is %u, but must be from %u to %u", ranges[i].name,
                          ranges[i].value, ranges[i].least, ranges[i].most);
    if ((mask & IBV_QP_QKEY) && (attr->qkey & PRIVILEGED_QKEY)) {
        misuse(CALL, "a Q_Key with the top bit set is privileged");
        return EPERM;
    }
    return 0;
}

static void set_values(struct connection *next, const struct ibv_qp_attr *attr, unsigned mask)
{
    if (mask & IBV_QP_PORT)
        next->primary.address.port_num = attr->port_num;
    if (mask & IBV_QP_PKEY_INDEX)
        next->primary.pkey_index = attr->pkey_index;
    if (mask & IBV_QP_TIMEOUT)
        next->primary.timeout = attr->timeout;
    if (mask & IBV_QP_ACCESS_FLAGS)
        next->access = attr->qp_access_flags;
    if (mask & IBV_QP_QKEY)
        next->qkey = attr->qkey;
    if (mask & IBV_QP_PATH_MTU)
        next->mtu = attr->path_mtu;
    if (mask & IBV_QP_DEST_QPN)
        next->dest_qpn = attr->dest_qp_num;
    if (mask & IBV_QP_RQ_PSN)
        next->expected_psn = attr->rq_psn & PSN_MASK;
    if (mask & IBV_QP_SQ_PSN)
        next->send_psn = attr->sq_psn & PSN_MASK;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
        next->max_rd_atomic = attr->max_rd_atomic;
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
        next->max_dest_rd_atomic = attr->max_dest_rd_atomic;
    if (mask & IBV_QP_MIN_RNR_TIMER)
        next->min_rnr_timer = attr->min_rnr_timer;
    if (mask & IBV_QP_RETRY_CNT)
        next->retry_cnt = attr->retry_cnt;
    if (mask & IBV_QP_RNR_RETRY)
        next->rnr_retry = attr->rnr_retry;
}

static int set_primary(struct connection *next, int adapter, const struct ibv_qp_attr *attr)
{
    if (attr->ah_attr.port_num != next->primary.address.port_num)
        return misuse(CALL, "ah_attr.port_num is %d, but the QP is on port %d",
                      attr->ah_attr.port_num, next->primary.address.port_num);
    return path_set_address(&next->primary, CALL, adapter, &attr->ah_attr);
}

static int set_alternate(struct connection *next, int adapter, const struct ibv_qp_attr *attr)
{
    if (fabric->profile.roce)
        return misuse(CALL, "only InfiniBand has alternate paths, whatever the device's flags say");
    if (attr->alt_port_num != attr->alt_ah_attr.port_num)
        return misuse(CALL, "alt_port_num is %d, but alt_ah_attr.port_num is %d",
                      attr->alt_port_num, attr->alt_ah_attr.port_num);
    next->alternate.pkey_index = attr->alt_pkey_index;
    next->alternate.timeout = attr->alt_timeout;
    next->has_alternate = true;
    next->reported_bad_migration = false;
    return path_set_address(&next->alternate, CALL, adapter, &attr->alt_ah_attr);
}

static int set_migration(struct connection *next, enum ibv_mig_state wanted)
{
    if (wanted == IBV_MIG_REARM && !next->has_alternate)
        return misuse(CALL, "IBV_MIG_REARM needs an alternate path, and a migration uses it up");
    if (wanted == IBV_MIG_MIGRATED && next->migration == IBV_MIG_REARM)
        return misuse(CALL, "only an armed QP can migrate, and this one has not heard its peer");
    if (wanted != IBV_MIG_REARM && wanted != IBV_MIG_MIGRATED)
        return misuse(CALL, "software asks for IBV_MIG_REARM; only the adapter arms a QP");
    next->migration = wanted;
    return 0;
}

/* Such QPs test an adapter in MPI_Init, when other ranks may not yet have chosen their ports. */
static bool is_loopback(const struct qp *qp)
{
    const struct qp *other = object_find(OBJECT_QP, qp->object.adapter, qp->connection.dest_qpn);
    struct header header;

    path_carry(&qp->connection.primary, qp->object.adapter, 0, &header);
    return header.port >= 0 && port_at(header.port)->adapter == qp->object.adapter && other &&
           qp->object.context && other->object.context == qp->object.context;
}

static int apply(struct qp *qp, enum ibv_qp_state to, const struct ibv_qp_attr *attr, unsigned mask)
{
    /* A call that fails changes nothing. */
    struct connection next = qp->connection;
    bool migrates;
    int error = 0;

    set_values(&next, attr, mask);
    if (mask & IBV_QP_AV)
        error = set_primary(&next, qp->object.adapter, attr);
    if (!error && (mask & IBV_QP_ALT_PATH))
        error = set_alternate(&next, qp->object.adapter, attr);
    if (!error && (mask & IBV_QP_PATH_MIG_STATE))
        error = set_migration(&next, attr->path_mig_state);
    if (error)
        return error;

    migrates = qp->connection.migration == IBV_MIG_ARMED && next.migration == IBV_MIG_MIGRATED;
    /* As mlx5 does, deal the QPs to a bond's two members in turn. */
    if (fabric->profile.bonded && qp->state == IBV_QPS_RESET)
        qp->member = adapter_at(qp->object.adapter)->next_member++ % 2;
    qp->connection = next;
    qp->state = to;
    if (migrates) {
        qp_migrate(qp);
        rc_retry_now(qp);
    }
    if (qp->type != IBV_QPT_UD && to == IBV_QPS_RTR && !is_loopback(qp))
        chaos_note_connection();
    return 0;
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask)
{
    enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : qp->state;
    int error;

    mask &= ~ignored_attributes(qp);
    error = check_transition(qp, to, mask);
    if (!error)
        error = check_ranges(attr, mask);
    if (error)
        return error;
    /* No misuse: only trying tells a client that its driver is like this. */
    if (to == IBV_QPS_INIT && qp->was_reset && fabric->profile.reset_is_final)
        return EINVAL;
    qp->was_reset |= to == IBV_QPS_RESET;
    if (to == IBV_QPS_RESET)
        qp_reset(qp);
    else if (to == IBV_QPS_ERR)
        qp_enter_error(qp);
    else
        error = apply(qp, to, attr, mask);
    return error;
}
