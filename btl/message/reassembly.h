/* Putting together a message that was longer than a receive buffer. */
#ifndef BTL_MESSAGE_REASSEMBLY_H
#define BTL_MESSAGE_REASSEMBLY_H

#include "btl/message/stream.h"

/* An endpoint's part. */
struct reassembly {
    char *data;
    size_t length;
};

/* After the last fragment, the client receives the whole message. */
void reassembly_add(struct endpoint *endpoint, uint8_t tag, const void *payload, size_t length,
                    bool is_last);
void reassembly_free(struct endpoint *endpoint);

#endif
