#include "btl/peer/endpoint.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "btl/peer/peer_table.h"
#include "btl/peer/schedule.h"

uint64_t endpoint_name(const struct endpoint *endpoint)
{
    return endpoint->lazy.name;
}

void endpoint_enter(struct endpoint *endpoint, enum endpoint_state state)
{
    endpoint->state = MAX(endpoint->state, state);
    endpoint_schedule(endpoint);
    if (endpoint_is_over(endpoint))
        endpoint_request_tick(endpoint);
}

void endpoint_reopen(struct endpoint *endpoint)
{
    ASSERT(endpoint->state == ENDPOINT_DISCONNECTED);
    endpoint->state = ENDPOINT_OPEN;
    endpoint->address_is_stale = true;
}

void endpoint_give_up(struct endpoint *endpoint, const char *format, ...)
{
    va_list arguments;

    if (endpoint_is_over(endpoint))
        return;
    va_start(arguments, format);
    if (vasprintf(&endpoint->failure_reason, format, arguments) < 0)
        endpoint->failure_reason = NULL;
    va_end(arguments);
    endpoint->owes_failure = true;
    endpoint_enter(endpoint, ENDPOINT_DEAD);
}

void endpoint_give_up_on_status(struct endpoint *endpoint, const char *rail,
                                enum ibv_wc_status status)
{
    endpoint_give_up(endpoint,
                     "a request on %s failed with \"%s\", which no retry can mend. A buffer "
                     "was freed or a window overrun while in use, or this is a bug of ours.",
                     rail, ibv_wc_status_str(status));
}

void endpoint_report_failure(struct endpoint *endpoint)
{
    const struct transport_client *client = &endpoint->transport->client;
    char ends[ENDPOINT_TEXT_SIZE], text[LOG_TEXT_SIZE];

    if (!endpoint->owes_failure)
        return;
    endpoint->owes_failure = false;
    snprintf(text, sizeof text, "giving up between %s: %s", endpoint_describe(endpoint, NULL, ends),
             endpoint->failure_reason ? endpoint->failure_reason : "out of memory.");
    client->fail(client->context, endpoint, text);
}

bool endpoint_update_rail(struct endpoint *endpoint, unsigned index,
                          const struct rail_address *address)
{
    struct address *known = endpoint->address;

    ASSERT(index < known->rail_count);
    if (address->version <= known->rails[index].address.version)
        return false;
    known->rails[index].address = *address;
    return true;
}

void endpoint_note_address_version(struct endpoint *endpoint, uint32_t version)
{
    endpoint->address->version = version;
}

bool endpoint_renew_address(struct endpoint *endpoint)
{
    if (!endpoint->address_is_stale)
        return false;

    struct address *address = peer_resolve(endpoint->transport, endpoint_name(endpoint));
    if (!address || address->nonce == endpoint->address->nonce) {
        free(address);
        return false;
    }
    free(endpoint->address);
    endpoint->address = address;
    endpoint->address_is_stale = false;
    return true;
}

static void describe_end(char *text, uint64_t name, const struct address *address, int only_rail)
{
    const char *separator = "";

    text_append(text, ENDPOINT_TEXT_SIZE, "rank %" PRIu32 " on %s (", (uint32_t)name,
                address->host);
    for (int i = 0; i < address->rail_count; i++) {
        if (only_rail >= 0 && i != only_rail)
            continue;
        text_append(text, ENDPOINT_TEXT_SIZE, "%s%s", separator, address->rails[i].name);
        separator = ", ";
    }
    text_append(text, ENDPOINT_TEXT_SIZE, ")");
}

const char *endpoint_describe(const struct endpoint *endpoint, const struct path *path,
                              char text[ENDPOINT_TEXT_SIZE])
{
    const struct transport *transport = endpoint->transport;

    text[0] = '\0';
    describe_end(text, transport->name, devices_of(transport)->address,
                 path ? path->local_rail : -1);
    text_append(text, ENDPOINT_TEXT_SIZE, " and ");
    describe_end(text, endpoint_name(endpoint), endpoint->address, path ? path->remote_rail : -1);
    return text;
}
