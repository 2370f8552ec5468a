#include "btl/connect/contact.h"

#include <stdlib.h>

#include "btl/connect/apm.h"
#include "btl/connect/outage.h"
#include "btl/connect/packet.h"
#include "btl/connect/path_search.h"
#include "btl/message/send.h"
#include "btl/peer/peer_table.h"
#include "btl/rma/transfer.h"

void contact_reset(struct endpoint *endpoint)
{
    bool completes_on_delivery = backlog_of(endpoint)->completes_on_delivery;

    endpoint_zero_parts(endpoint);
    send_init(endpoint, completes_on_delivery);
    ack_init(endpoint);
    transfers_init(endpoint);
}

static struct endpoint *find_or_add(struct transport *transport, uint64_t name)
{
    struct endpoint *endpoint = peer_table_find(transport, name);

    if (!endpoint && (endpoint = peer_table_add(transport, name)))
        contact_reset(endpoint);
    return endpoint;
}

struct endpoint *endpoint_acquire(struct transport *transport, uint64_t name)
{
    struct endpoint *endpoint = find_or_add(transport, name);

    if (endpoint)
        endpoint_hold(endpoint);
    return endpoint;
}

struct endpoint *contact_sender_of(const struct rail *rail, const struct packet *packet)
{
    struct transport *transport = rail->adapter->transport;

    if (packet->to_nonce != devices_of(transport)->address->nonce ||
        packet->path.local_rail != rail->index)
        return NULL;

    struct endpoint *endpoint = find_or_add(transport, packet->from_name);
    if (!endpoint)
        return NULL;
    packet_follow_successor(endpoint);
    if (endpoint->address->nonce != packet->from_nonce || endpoint->address_is_stale ||
        endpoint_is_over(endpoint) || packet->path.remote_rail >= endpoint->address->rail_count)
        return NULL;
    return endpoint;
}

void contact_learn_rail(struct endpoint *endpoint, unsigned index,
                        const struct rail_address *address)
{
    if (index >= endpoint->address->rail_count)
        return;

    bool has_moved = address->lid != endpoint->address->rails[index].address.lid;
    if (!endpoint_update_rail(endpoint, index, address))
        return;
    if (has_moved) {
        packet_forget_paths(endpoint, index);
        apm_forget_remote(endpoint, index);
    }
    path_search_restart(endpoint);
}

void transport_learn_address(struct transport *transport, uint64_t name, const void *bytes,
                             size_t length)
{
    struct endpoint *endpoint = peer_table_find(transport, name);
    struct address *address = endpoint ? wire_decode_address(bytes, length) : NULL;

    if (address && address->nonce == endpoint->address->nonce) {
        for (unsigned i = 0; i < address->rail_count; i++)
            contact_learn_rail(endpoint, i, &address->rails[i].address);
        endpoint_note_address_version(endpoint, address->version);
        /* There may be a later version still. */
        outage_refresh_now(endpoint);
        path_search_restart(endpoint);
    }
    free(address);
}
