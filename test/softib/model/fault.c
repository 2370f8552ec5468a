/* The faults of softib.h, which commands and chaos inject too. */
#include <errno.h>
#include <string.h>

#include "event.h"
#include "qp.h"

static int announce(const struct port *port, enum ibv_event_type type)
{
    event_raise_on_adapter(port->adapter, port->number, type);
    return 0;
}

int softib_set_port_up(struct softib_port where, bool up)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port)
        return EINVAL;
    if (port->up == up)
        return 0;
    port->up = up;
    return announce(port, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

int softib_set_cable(struct softib_port where, enum softib_cut cut)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port || (unsigned)cut > SOFTIB_CUT_BOTH)
        return EINVAL;
    port->cable = cut;
    return 0;
}

int softib_set_route_cut(struct softib_port where, int offset, bool cut)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port || offset < 0 || offset >= 1 << fabric->lmc)
        return EINVAL;
    port->route_cut[offset] = cut;
    return 0;
}

int softib_change_lid(struct softib_port where)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);
    int step = 1 << fabric->lmc;

    if (!port || fabric->profile.roce)
        return EINVAL;
    do {
        fabric->last_lid += step;
        if (fabric->last_lid > LAST_UNICAST_LID)
            fabric->last_lid = (port_count() + 1) * step;
    } while (port_with_lid(fabric->last_lid));
    port->lid = fabric->last_lid;
    return announce(port, IBV_EVENT_LID_CHANGE);
}

int softib_restore_lid(struct softib_port where)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port || fabric->profile.roce)
        return EINVAL;
    if (port->lid == port_first_lid(port))
        return 0;
    port->lid = port_first_lid(port);
    return announce(port, IBV_EVENT_LID_CHANGE);
}

int softib_change_gids(struct softib_port where)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port)
        return EINVAL;
    port->gid_changes++;
    port_fill_gids(port);
    return announce(port, IBV_EVENT_GID_CHANGE);
}

int softib_remove_gids(struct softib_port where)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port)
        return EINVAL;
    memset(port->gids, 0, sizeof(port->gids));
    return announce(port, IBV_EVENT_GID_CHANGE);
}

int softib_restore_gids(struct softib_port where)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port)
        return EINVAL;
    port->gid_changes = 0;
    port->gid_moves++;
    port_fill_gids(port);
    return announce(port, IBV_EVENT_GID_CHANGE);
}

int softib_set_pkey(struct softib_port where, int index, uint16_t pkey)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port || index < 0 || index >= PKEY_TABLE_LENGTH)
        return EINVAL;
    port->pkeys[index] = pkey;
    return announce(port, IBV_EVENT_PKEY_CHANGE);
}

int softib_set_mtu(struct softib_port where, enum ibv_mtu mtu)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port || mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
        return EINVAL;
    port->mtu = mtu;
    return 0;
}

int softib_set_subnet(struct softib_port where, int subnet)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port)
        return EINVAL;
    port->subnet = subnet;
    return 0;
}

int softib_set_prefix(struct softib_port where, uint16_t number)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port)
        return EINVAL;
    port->prefix = number;
    port_fill_gids(port);
    return announce(port, IBV_EVENT_GID_CHANGE);
}

int softib_set_adapter_lost(int host, int adapter, bool lost)
{
    LOCK_UNTIL_RETURN();
    int index = adapter_find(host, adapter);

    if (index < 0)
        return EINVAL;
    adapter_at(index)->lost = lost;
    if (!lost)
        return 0;
    event_raise_on_adapter(index, 0, IBV_EVENT_DEVICE_FATAL);
    for (struct object *each = object_first(OBJECT_CONTEXT); each; each = object_next(each))
        if (each->adapter == index)
            context_of(each)->dead = true;
    for (struct qp *qp = object_first(OBJECT_QP); qp; qp = object_next(qp))
        if (qp->object.adapter == index)
            qp_enter_error(qp);
    return 0;
}

static bool is_victim(const struct object *object, int adapter, enum softib_victim kind)
{
    static const enum ibv_qp_type types[] = {
        [SOFTIB_RC_QP] = IBV_QPT_RC,
        [SOFTIB_UD_QP] = IBV_QPT_UD,
        [SOFTIB_XRC_SEND_QP] = IBV_QPT_XRC_SEND,
        [SOFTIB_XRC_RECV_QP] = IBV_QPT_XRC_RECV,
    };
    const struct qp *qp = (const struct qp *)object;

    if (object->adapter != adapter || (object->context && context_of(object)->dead))
        return false;
    if (kind == SOFTIB_CQ)
        return !((const struct cq *)object)->broken;
    if (kind == SOFTIB_SRQ)
        return !((const struct srq *)object)->broken;
    return qp->type == types[kind] && qp_can_receive(qp);
}

static void fail_object(struct object *object)
{
    if (object->kind == OBJECT_QP) {
        qp_fail((struct qp *)object, IBV_EVENT_QP_FATAL);
        return;
    }
    if (object->kind == OBJECT_CQ) {
        cq_break((struct cq *)object);
    } else {
        ((struct srq *)object)->broken = true;
        event_raise(object, IBV_EVENT_SRQ_ERR);
    }
    qp_fail_users_of(object);
}

int softib_fail_object(int host, int adapter, enum softib_victim kind, unsigned nth)
{
    LOCK_UNTIL_RETURN();
    enum object_kind table = kind == SOFTIB_CQ    ? OBJECT_CQ
                             : kind == SOFTIB_SRQ ? OBJECT_SRQ
                                                  : OBJECT_QP;
    int index = adapter_find(host, adapter);
    struct object *object;
    unsigned count = 0;

    if (index < 0 || (unsigned)kind > SOFTIB_XRC_RECV_QP)
        return EINVAL;
    for (object = object_first(table); object; object = object_next(object))
        count += is_victim(object, index, kind);
    if (!count)
        return ENOENT;
    nth %= count;
    for (object = object_first(table); !is_victim(object, index, kind) || nth--;)
        object = object_next(object);
    fail_object(object);
    return 0;
}

int softib_fail_qp(int host, int adapter, uint32_t qp_num)
{
    LOCK_UNTIL_RETURN();
    int index = adapter_find(host, adapter);
    struct qp *qp;

    if (index < 0)
        return EINVAL;
    qp = object_find(OBJECT_QP, index, qp_num);
    if (!qp || !qp_can_receive(qp))
        return ENOENT;
    fail_object(&qp->object);
    return 0;
}

int softib_set_loss(struct softib_port where, enum softib_loss loss)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port || (unsigned)loss > SOFTIB_LOSE_REPLIES)
        return EINVAL;
    port->loss = loss;
    return 0;
}

static int set_trap(struct softib_port where, enum request_trap trap)
{
    LOCK_UNTIL_RETURN();
    struct port *port = port_find(where);

    if (!port)
        return EINVAL;
    port->trap = trap;
    return 0;
}

int softib_fail_after_delivery(struct softib_port where)
{
    return set_trap(where, TRAP_AFTER_DELIVERY);
}

int softib_fail_before_delivery(struct softib_port where)
{
    return set_trap(where, TRAP_BEFORE_DELIVERY);
}

int softib_spare_next_request(struct softib_port where)
{
    return set_trap(where, TRAP_NONE);
}

void softib_hold_late_packets(bool hold)
{
    LOCK_UNTIL_RETURN();

    fabric->holds_late_packets = hold;
}

int softib_disturb_datagrams(unsigned lost, unsigned repeated, unsigned reordered)
{
    LOCK_UNTIL_RETURN();

    if (lost > 100 || repeated > 100 || reordered > 100)
        return EINVAL;
    fabric->datagrams.lost = lost;
    fabric->datagrams.repeated = repeated;
    fabric->datagrams.reordered = reordered;
    return 0;
}

int softib_disturb_events(unsigned dropped, uint64_t delay)
{
    LOCK_UNTIL_RETURN();

    if (dropped > 100)
        return EINVAL;
    fabric->events.dropped = dropped;
    fabric->events.delay = NANOSECONDS(delay);
    return 0;
}
