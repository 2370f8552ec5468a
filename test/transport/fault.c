#include "test/transport/fault.h"

#include <errno.h>

static void port_down(struct softib_port where, bool begin)
{
    softib_set_port_up(where, !begin);
}

static void port_down_unannounced(struct softib_port where, bool begin)
{
    softib_disturb_events(100, 0);
    softib_set_port_up(where, !begin);
    softib_disturb_events(0, 0);
}

static void cut_both_ways(struct softib_port where, bool begin)
{
    softib_set_cable(where, begin ? SOFTIB_CUT_BOTH : SOFTIB_MENDED);
}

static void cut_inward(struct softib_port where, bool begin)
{
    softib_set_cable(where, begin ? SOFTIB_CUT_IN : SOFTIB_MENDED);
}

static void cut_outward(struct softib_port where, bool begin)
{
    softib_set_cable(where, begin ? SOFTIB_CUT_OUT : SOFTIB_MENDED);
}

static void adapter_lost(struct softib_port where, bool begin)
{
    softib_set_adapter_lost(where.host, where.adapter, begin);
}

static void adapter_lost_unannounced(struct softib_port where, bool begin)
{
    softib_disturb_events(100, 0);
    adapter_lost(where, begin);
    softib_disturb_events(0, 0);
}

/* Each kind is one that the fabric has; the other call does nothing there. */
static void address_changed(struct softib_port where, bool begin)
{
    if (begin) {
        softib_change_lid(where);
        softib_change_gids(where);
    }
}

static void address_returns_late(struct softib_port where, bool begin)
{
    if (begin) {
        softib_remove_gids(where);
        softib_change_lid(where);
    } else {
        softib_restore_gids(where);
        softib_restore_lid(where);
    }
}

static void fail_object(struct softib_port where, bool begin, enum softib_victim victim)
{
    if (begin)
        softib_fail_object(where.host, where.adapter, victim, where.port - 1);
}

static void queue_pair_error(struct softib_port where, bool begin)
{
    fail_object(where, begin, SOFTIB_RC_QP);
    fail_object(where, begin, softib_steps() % 2 ? SOFTIB_XRC_SEND_QP : SOFTIB_XRC_RECV_QP);
}

static void datagram_error(struct softib_port where, bool begin)
{
    fail_object(where, begin, SOFTIB_UD_QP);
}

static void cq_error(struct softib_port where, bool begin)
{
    fail_object(where, begin, SOFTIB_CQ);
}

static void srq_error(struct softib_port where, bool begin)
{
    fail_object(where, begin, SOFTIB_SRQ);
}

static void delivered_but_failed(struct softib_port where, bool begin)
{
    if (begin)
        softib_fail_after_delivery(where);
}

static void late_packet(struct softib_port where, bool begin)
{
    if (begin)
        softib_fail_before_delivery(where);
}

static void bad_datagrams(struct softib_port where UNUSED, bool begin)
{
    softib_disturb_datagrams(begin * 40, begin * 30, begin * 30);
}

static void verbs_fail(struct softib_port where, bool begin)
{
    static const char *const verbs[] = {"ibv_create_qp", "ibv_modify_qp", "ibv_reg_mr",
                                        "ibv_create_ah", "ibv_post_send"};

    softib_fail_call(where.host, verbs[softib_steps() % ARRAY_LENGTH(verbs)], begin, ENOMEM);
}

const struct fault_kind fault_kinds[] = {
    {"port down", port_down},
    {"port down without an event", port_down_unannounced},
    {"cable cut", cut_both_ways},
    {"cable cut inward", cut_inward},
    {"cable cut outward", cut_outward},
    {"adapter lost", adapter_lost},
    {"adapter lost without an event", adapter_lost_unannounced},
    {"address changed", address_changed},
    {"address returns late", address_returns_late},
    {"queue pair error", queue_pair_error},
    {"datagram queue pair error", datagram_error},
    {"CQ error", cq_error},
    {"SRQ error", srq_error},
    {"delivered but failed", delivered_but_failed},
    {"late packet", late_packet},
    {"datagrams lost, repeated and reordered", bad_datagrams},
    {"a verb fails", verbs_fail},
};
const unsigned fault_kind_count = ARRAY_LENGTH(fault_kinds);
