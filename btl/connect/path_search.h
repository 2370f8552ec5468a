/* Which links to make and when: probing the paths, with back-off and for ever. */
#ifndef BTL_CONNECT_PATH_SEARCH_H
#define BTL_CONNECT_PATH_SEARCH_H

#include "btl/conn/conn.h"

/* Has the endpoint's paths looked after: at the next step of the back-off, or afresh and now. */
void connect_soon(struct endpoint *endpoint);
void connect_hurry(struct endpoint *endpoint);
/* A PING or a PONG. */
void connect_receive(struct endpoint *endpoint, const struct packet *packet);
void connect_probe(struct endpoint *endpoint, const struct path *path, enum path_trust trust);

void connect_note_ready(struct channel *channel);

/* Gives a round to endpoints that wait for one: while datagrams can leave, and to `at_least`. */
void connect_resume(struct transport *transport, unsigned at_least);
void connect_stop(struct endpoint *endpoint);

#endif
