#include "btl/message/reassembly.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_MESSAGE = 1 << 30 };

static struct reassembly *reassembly_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_REASSEMBLY);
}

void reassembly_add(struct endpoint *endpoint, uint8_t tag, const void *payload, size_t length,
                    bool is_last)
{
    const struct transport_client *client = &endpoint->transport->client;
    struct reassembly *so_far = reassembly_of(endpoint);
    size_t total = so_far->length + length;
    char *whole = total <= LONGEST_MESSAGE ? realloc(so_far->data, MAX(total, 1)) : NULL;

    if (!whole) {
        endpoint_give_up(endpoint,
                         "a message of over %zu bytes does not fit. Lower the peer's "
                         "btl_verbs_eager_limit and btl_verbs_max_send_size.",
                         total);
        return;
    }
    memcpy(whole + so_far->length, payload, length);
    *so_far = is_last ? (struct reassembly){0} : (struct reassembly){whole, total};
    if (is_last) {
        client->receive(endpoint, tag, whole, total, client->context);
        free(whole);
    }
}

void reassembly_free(struct endpoint *endpoint)
{
    free(reassembly_of(endpoint)->data);
}
