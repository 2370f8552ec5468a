/*
 * Keeping every connection armed for automatic path migration (APM). The first alternate path
 * travels in the handshake. After that, the end with the lower name leads: it probes for a better
 * alternate, has the other end load the mirror image, loads its own, and sends packets until the
 * adapter reports the QP armed.
 *
 * With XRC each direction has its own QPs. One connection of each send QP leads, and only its peer
 * loads the shared receive QP.
 */
#ifndef BTL_CONNECT_APM_H
#define BTL_CONNECT_APM_H

#include "btl/conn/conn.h"

/* Chooses the alternate that our REQUEST will offer. */
void apm_propose(struct conn *conn);
/* Loads the alternate in the peer's half of the handshake, if it suits. */
void apm_load_offered(struct conn *conn, const struct conn_params *peer);
void apm_note_closed(struct conn *conn);

/* For the async events that report a migration. */
void apm_note_migration(struct send_queue *queue);
void apm_note_recv_qp_migration(struct conn *conn);
/* A port of the connection's adapter has changed. A connection on it migrates, if it can. */
void apm_review_port(struct conn *conn, const struct rail *rail, const struct port *before);
/* That rail of the peer's has another LID now. */
void apm_forget_remote(struct endpoint *endpoint, unsigned remote_rail);

/* Called in each round of the search for paths. Returns whether more rounds are needed. */
bool apm_run_round(struct endpoint *endpoint);
void apm_take_answered_path(struct endpoint *endpoint, const struct path *path);
void apm_receive_control(struct endpoint *endpoint, const struct control *control);

#endif
