/*
 * Repairing after a fault. conn/conn.c marks the fault, and handshake.c makes the new connection.
 * The steps between are all here:
 *
 *  1. Stop (repair_lose_conn). Whoever finds a fault stops its QP, and sends QP_STOP so that the
 *     peer stops its own.
 *  2. Replay messages (choose_primary_conn). Another ready connection becomes the primary one, now
 *     or when a handshake ends, and the stream starts again from the last acknowledged message.
 *     The receiver drops what it already has.
 *  3. Drain (repair_reap). The old connection's CQEs are still polled, and its ring read, until it
 *     is quiet. Then the tick destroys it, and the peer's QP_STOP is answered with QP_STOPPED.
 *  4. Replay RDMA (repair_run), but only after QP_STOPPED. Until then a late packet of the old
 *     connection could still land, on top of data written after the replay.
 *
 * With XRC, closing a connection stops no QP. So step 2 waits for step 3, and where RDMA was left
 * unfinished, XRC_STOP has the peer stop its receive QP too.
 */
#ifndef BTL_CONNECT_REPAIR_H
#define BTL_CONNECT_REPAIR_H

#include "btl/connect/rail_pair.h"

/* An endpoint's part. */
struct repair {
    unsigned stops_asked; /* that the peer has yet to answer */
    unsigned stops_owed;  /* that we have yet to answer */
};

/* From the run queue: takes every step that is due. */
void repair_run(struct endpoint *endpoint);
/* Step 1 alone, for the handshake and the tick, which are never called from under a post. */
void repair_lose_failed_conns(struct endpoint *endpoint);
void repair_lose_conn(struct rail_pair *pair);
/* A connection of the endpoint's has become ready. */
void repair_note_ready(struct endpoint *endpoint);
/* Destroys the adapter's drained connections, or all its closed ones. The CQ has been polled. */
void repair_reap(struct adapter *adapter, bool all);

/* A local port has changed from what it was `before`: marks the connections that this breaks. */
void repair_review_port(struct endpoint *endpoint, const struct rail *rail,
                        const struct port *before);

/* `is_hint`: it came unsequenced, ahead of the copy in the stream, which is the one to answer. */
void repair_receive_qp_stop(struct endpoint *endpoint, const struct control *stop, bool is_hint);
void repair_receive_xrc_stop(struct endpoint *endpoint, const struct control *stop);
void repair_receive_qp_stopped(struct endpoint *endpoint);

/* Makes a better connection primary, if no message would need a replay. Returns whether it did. */
bool repair_move_primary_conn(struct endpoint *endpoint);
/* Makes the best connection primary if that costs nothing. Returns whether to try again later. */
bool repair_improve_primary_conn(struct endpoint *endpoint);
/* For an endpoint that is over. */
void repair_close_all(struct endpoint *endpoint);

#endif
