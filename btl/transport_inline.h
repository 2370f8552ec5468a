/* The transport's inlined send. */
#ifndef BTL_TRANSPORT_INLINE_H
#define BTL_TRANSPORT_INLINE_H

#include "btl/message/send.h"

static ALWAYS_INLINE char *send_buffer_data(const struct send_buffer *buffer)
{
    return buffer->data;
}

/* A lazy endpoint that lies inside the endpoint, for a client that must name a message's sender. */
static ALWAYS_INLINE struct lazy_endpoint *endpoint_as_lazy(struct endpoint *endpoint)
{
    return &endpoint->lazy;
}

#endif
