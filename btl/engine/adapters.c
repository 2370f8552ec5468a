/* Opening and closing an adapter with its rails' connectors, and acting on a port's changes. */
#include <errno.h>

#include "btl/connect/contact.h"
#include "btl/connect/outage.h"
#include "btl/connect/repair.h"
#include "btl/engine/engine.h"
#include "btl/message/send.h"

static void tell_endpoint(struct endpoint *endpoint, struct rail *rail,
                          const struct rail_change *change)
{
    const struct control news = {.type = CONTROL_ADDRESS,
                                 .address = {rail->index, rail->published->address}};

    repair_review_port(endpoint, rail, &change->before);
    if (endpoint_is_self(endpoint))
        contact_learn_rail(endpoint, rail->index, &rail->published->address);
    else if (change->address_changed && conn_set_of(endpoint)->was_connected)
        send_control(endpoint, &news);
    if (change->address_changed)
        outage_note_move(endpoint);
    path_search_restart(endpoint);
}

void engine_query_rail(struct rail *rail)
{
    struct rail_change change;

    if (!rail_query(rail, &change))
        return;
    if (rail->connector->review_port)
        rail->connector->review_port(rail, &change.before);
    FOR_EACH_ENDPOINT (endpoint, rail->adapter->transport)
        tell_endpoint(endpoint, rail, &change);
}

bool engine_open_adapter(struct adapter *adapter)
{
    if (!adapter_open(adapter, engine_handle_event))
        return false;
    FOR_EACH_RAIL_OF (rail, adapter) {
        if (!rail->connector->open(rail)) {
            int error = errno;

            engine_close_adapter(adapter);
            errno = error;
            return false;
        }
    }
    FOR_EACH_RAIL_OF (rail, adapter)
        engine_query_rail(rail);
    return true;
}

void engine_close_adapter(struct adapter *adapter)
{
    FOR_EACH_RAIL_OF (rail, adapter)
        rail->connector->close(rail);
    adapter_close(adapter);
}
