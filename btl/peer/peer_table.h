/* The endpoints by name, and the memory that they and their parts lie in. */
#ifndef BTL_PEER_PEER_TABLE_H
#define BTL_PEER_PEER_TABLE_H

#include "btl/peer/endpoint.h"

void peer_table_init(struct peer_table *table, const size_t part_sizes[PART_COUNT]);
/* Returns how many endpoints leaked. */
size_t peer_table_fini(struct peer_table *table);

/* Asks the client. The caller frees the result, which is NULL if we cannot reach the peer. */
struct address *peer_resolve(struct transport *transport, uint64_t name);

struct endpoint *peer_table_find(struct transport *transport, uint64_t name);
/* A new endpoint, whose parts are zeros. NULL if the peer is unreachable, or memory has run out. */
struct endpoint *peer_table_add(struct transport *transport, uint64_t name);
/* The owners of the parts have emptied them. */
void peer_table_remove(struct endpoint *endpoint);
/* Gives each endpoint in turn. Not inside FOR_EACH_ENDPOINT, since it changes the order. */
struct endpoint *peer_table_rotate(struct transport *transport);
void endpoint_zero_parts(struct endpoint *endpoint);
/* endpoint_release undoes this. */
void endpoint_hold(struct endpoint *endpoint);

#endif
