/*
 * Keeping every channel armed for automatic path migration. The first alternate travels in the
 * handshake. After that the end with the lower name leads: it probes for a better one, has the
 * other end load its mirror image, loads its own, and sends until the adapter reports it armed.
 * With XRC, one channel of each trunk leads, and only its peer loads the shared receiver.
 */
#ifndef BTL_CONNECT_APM_H
#define BTL_CONNECT_APM_H

#include "btl/conn/conn.h"

/* Chooses the alternate that our request will offer. */
void apm_propose(struct conn *conn);
/* Loads the one in the peer's half of the handshake, if it suits. */
void apm_load_offered(struct conn *conn, const struct conn_params *params);

void apm_note_migration(struct conn *conn);
void apm_note_recv_qp_migration(struct conn *conn);
/* A port of the channel's adapter has changed. If the channel is on it and can leave, it does. */
void apm_review_port(struct conn *conn, const struct rail *rail, const struct port *before);
void apm_forget_remote(struct endpoint *endpoint, unsigned remote_rail);

/* Called in each round of probing. Returns whether more rounds are needed. */
bool apm_run_round(struct endpoint *endpoint);
void apm_take_answered_path(struct endpoint *endpoint, const struct path *path);
void apm_receive_control(struct endpoint *endpoint, const struct control *control);

#endif
