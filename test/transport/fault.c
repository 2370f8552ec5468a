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
        softib_fail_object(where.host, where.adapter, victim, where.port - 1 + softib_steps() % 3);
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

static void requests_lost(struct softib_port where, bool begin)
{
    softib_set_loss(where, begin ? SOFTIB_LOSE_REQUESTS : SOFTIB_LOSE_NOTHING);
}

static void replies_lost(struct softib_port where, bool begin)
{
    softib_set_loss(where, begin ? SOFTIB_LOSE_REPLIES : SOFTIB_LOSE_NOTHING);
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
    {"port down", port_down, false},
    {"port down without an event", port_down_unannounced, false},
    {"cable cut", cut_both_ways, false},
    {"cable cut inward", cut_inward, false},
    {"cable cut outward", cut_outward, false},
    {"adapter lost", adapter_lost, true},
    {"adapter lost without an event", adapter_lost_unannounced, true},
    {"address changed", address_changed, true},
    {"address returns late", address_returns_late, true},
    {"queue pair error", queue_pair_error, true},
    {"datagram queue pair error", datagram_error, false},
    {"CQ error", cq_error, true},
    {"SRQ error", srq_error, true},
    {"delivered but failed", delivered_but_failed, false},
    {"late packet", late_packet, false},
    {"datagrams lost, repeated and reordered", bad_datagrams, false},
    {"a verb fails", verbs_fail, false},
    {"requests lost", requests_lost, false},
    {"replies lost", replies_lost, false},
};
const unsigned fault_kind_count = ARRAY_LENGTH(fault_kinds);
