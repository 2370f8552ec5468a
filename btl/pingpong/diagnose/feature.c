#include "btl/pingpong/diagnose/feature.h"

#include "async/apm.h"
#include "btl/transport.h"

const struct feature_name *feature_name(enum feature feature)
{
    static const struct feature_name names[FEATURE_COUNT] = {
        {"inline", "inline"},   {"srq", "SRQ"},
        {"atomics", "atomics"}, {"ordered_placement", "ordered placement"},
        {"apm", "APM"},         {"xrc", "XRC"},
    };

    return &names[feature];
}

static enum presence places_in_order(struct ibv_context *context, const struct surveyed_port *port)
{
    int answer = port_places_in_order(context, port);

    return answer < 0 ? PRESENCE_UNKNOWN : (enum presence)answer;
}

void features_find(struct ibv_context *context, const struct surveyed_port *port,
                   enum presence found[FEATURE_COUNT])
{
    const struct device_abilities *abilities = &port->abilities;
    unsigned flags = abilities->attributes.device_cap_flags;
    bool was_probed = port->verdict == PORT_USED || port->verdict == PORT_STANDBY;

    found[FEATURE_INLINE] = was_probed ? abilities->max_inline > 0 : PRESENCE_UNKNOWN;
    found[FEATURE_SRQ] = was_probed ? abilities->has_srq : PRESENCE_UNKNOWN;
    found[FEATURE_ATOMICS] = abilities->attributes.atomic_cap != IBV_ATOMIC_NONE;
    found[FEATURE_ORDERED] = context && port->verdict == PORT_USED && !port->port.is_iwarp
                                 ? places_in_order(context, port)
                                 : PRESENCE_UNKNOWN;
    found[FEATURE_APM] = apm_is_offered(&abilities->attributes, &port->port.attributes);
    found[FEATURE_XRC] = (flags & IBV_DEVICE_XRC) != 0;
}
