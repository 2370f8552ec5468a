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
void alternate_propose(struct channel *channel);
/* Loads the one in the peer's half of the handshake, if it suits. */
void alternate_load_offered(struct channel *channel, const struct offer *offer);

void alternate_note_migration(struct channel *channel);
void alternate_note_receiver_migration(struct channel *channel);
/* A port of the channel's adapter has changed. If the channel is on it and can leave, it does. */
void alternate_review(struct channel *channel, const struct rail *rail, const struct port *before);
void alternates_forget_remote(struct endpoint *endpoint, unsigned remote_rail);

/* Called in each round of probing. Returns whether more rounds are needed. */
bool alternates_tend(struct endpoint *endpoint);
void alternates_take_answered_path(struct endpoint *endpoint, const struct path *path);
void alternate_receive_control(struct endpoint *endpoint, const struct control *control);

#endif
