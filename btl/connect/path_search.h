/* Which links to make and when: probing the paths, with back-off and for ever. */
#ifndef BTL_CONNECT_PATH_SEARCH_H
#define BTL_CONNECT_PATH_SEARCH_H

#include "btl/conn/conn.h"

/* Has the endpoint's paths looked after: at the next step of the back-off, or afresh and now. */
void path_search_schedule(struct endpoint *endpoint);
void path_search_restart(struct endpoint *endpoint);
/* A PING or a PONG. */
void path_search_receive(struct endpoint *endpoint, const struct packet *packet);
void path_search_probe(struct endpoint *endpoint, const struct path *path, enum path_trust trust);

void path_search_note_ready(struct conn *conn);

/* Gives a round to endpoints that wait for one: while datagrams can leave, and to `at_least`. */
void path_search_resume(struct transport *transport, unsigned at_least);
void path_search_stop(struct endpoint *endpoint);

#endif
