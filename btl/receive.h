/* What arrives other than whole messages for the host. */
#ifndef BTL_RECEIVE_H
#define BTL_RECEIVE_H

#include "btl/channel.h"

/* The next message of the stream: a fragment, a control message, or one that wants its ack now. */
void receive_special(struct endpoint *endpoint, uint8_t kind, uint8_t tag, void *payload,
                     size_t length);
void receive_note(struct channel *channel, uint8_t type, const void *payload, size_t length);
/* The kept copy may be sound, so a repair fetches the message again. */
void receive_damaged(struct channel *channel);

#endif
