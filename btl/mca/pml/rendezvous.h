/*
 * A message that waits for its receive: a long one, or a synchronous one.
 *
 *     sender (push.c)                               receiver (pull.c)
 *     ── OFFER, with a handle or the first data ──► matches it
 *
 *     ◄─────────────────── get ──────────────────   if both buffers are plain and registered
 *     ◄── ANSWER: nothing more ──────────────────
 *
 *     ◄── ANSWER: bytes from..to ────────────────   otherwise, or if the get fails
 *     ── FRAGMENTs ──────────────────────────────►
 */
#ifndef BTL_MCA_PML_RENDEZVOUS_H
#define BTL_MCA_PML_RENDEZVOUS_H

#include "btl/mca/pml/request.h"

void pushes_start(void);
void pushes_stop(void);
/* The send has its sequence number, and its peer a route. */
void push_begin(struct send *send);
void push_take_answer(const struct answer *answer);

void pulls_start(void);
void pulls_stop(void);
/* The offer came through `btl`. What it had of the data has been unpacked. */
void pull_begin(struct receive *receive, struct peer *peer, const mca_btl_base_module_t *btl,
                const struct parsed *offered);
void pull_take_fragment(const struct parsed *parsed);

#endif
