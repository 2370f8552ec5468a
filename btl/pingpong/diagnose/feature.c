#include "btl/pingpong/diagnose/feature.h"

#include "async/apm.h"

const struct feature_name *feature_name(enum feature feature)
{
    static const struct feature_name names[FEATURE_COUNT] = {
        {"inline", "inline"},   {"srq", "SRQ"},
        {"atomics", "atomics"}, {"ordered_placement", "ordered placement"},
        {"apm", "APM"},         {"xrc", "XRC"},
    };

    return &names[feature];
}

void features_find(const struct surveyed_port *port, enum presence found[FEATURE_COUNT])
{
    const struct device_abilities *abilities = &port->abilities;
    unsigned flags = abilities->attributes.device_cap_flags;
    bool was_probed = port->verdict == PORT_USED || port->verdict == PORT_STANDBY;

    found[FEATURE_INLINE] = was_probed ? abilities->max_inline > 0 : PRESENCE_UNKNOWN;
    found[FEATURE_SRQ] = was_probed ? abilities->has_srq : PRESENCE_UNKNOWN;
    found[FEATURE_ATOMICS] = abilities->attributes.atomic_cap != IBV_ATOMIC_NONE;
    found[FEATURE_ORDERED] = port->verdict == PORT_USED && abilities->places_in_order != PROOF_NONE
                                 ? abilities->places_in_order == PROOF_YES
                                 : PRESENCE_UNKNOWN;
    found[FEATURE_APM] = apm_is_offered(&abilities->attributes, &port->port.attributes);
    found[FEATURE_XRC] = (flags & IBV_DEVICE_XRC) != 0;
}
