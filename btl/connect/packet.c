#include "btl/connect/packet.h"

void packet_send(struct endpoint *endpoint, struct packet *packet, enum path_trust trust)
{
    const struct transport *transport = endpoint->transport;
    const struct rail *rail = rail_at(transport, packet->path.local_rail);

    packet->to_nonce = endpoint->address->nonce;
    packet->from_nonce = devices_of(transport)->address->nonce;
    packet->from_name = transport->name;
    packet->from_rail = rail->published->address;
    if (adapter_is_open(rail->adapter))
        rail->connector->send(endpoint, packet, trust);
}

void packet_forget_paths(struct endpoint *endpoint, unsigned remote_rail)
{
    FOR_EACH_RAIL (rail, endpoint->transport)
        connector_forget_paths(endpoint, rail, remote_rail);
}

void packet_follow_successor(struct endpoint *endpoint)
{
    if (endpoint_renew_address(endpoint))
        packet_forget_paths(endpoint, EVERY_REMOTE_RAIL);
}
