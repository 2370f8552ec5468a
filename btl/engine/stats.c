/* Reading the counters, and the stats line. */
#include <inttypes.h>
#include <stdio.h>

#include "btl/conn/conn.h"

const struct counter_description counter_descriptions[COUNTER_COUNT] = {
    [COUNTER_CONNECTIONS] = {"connections", "Connections made, over all rails"},
    [COUNTER_MIGRATIONS] = {"migrations", "Connections moved to an alternate path by APM"},
    [COUNTER_REPAIRS] = {"repairs", "Connections lost to a fault and replaced"},
    [COUNTER_EVENTS] = {"events", "Asynchronous events read from the devices"},
    [COUNTER_INLINE] = {"inline", "Messages posted inline"},
    [COUNTER_RING_SENDS] = {"ring_sends", "Messages written to a peer's eager ring"},
    [COUNTER_RING_RECEIVES] = {"ring_receives", "Messages taken from an eager ring"},
    [COUNTER_SHARED_RECEIVES] = {"shared_receives", "Messages taken from a shared receive queue"},
    [COUNTER_PRIVATE_RECEIVES] = {"private_receives",
                                  "Messages taken from a connection's own receive queue"},
    [COUNTER_PUTS] = {"puts", "RDMA writes posted for puts"},
    [COUNTER_GETS] = {"gets", "RDMA reads posted for gets"},
    [COUNTER_ATOMICS] = {"atomics", "Hardware atomics posted"},
    [COUNTER_COPIED] = {"copied", "Fragments of puts and gets, and atomics, sent as messages"},
    [COUNTER_ACKS] = {"acks", "Acknowledgements that no message could carry"},
    [COUNTER_REPLAYED] = {"replayed", "Messages and RDMA operations posted again after a fault"},
    [COUNTER_DROPPED] = {"dropped", "Foreign or damaged packets dropped"},
    [COUNTER_PINNED_PEAK] = {"pinned_peak", "Most bytes ever registered, counted on each adapter"},
    [COUNTER_PINNED] = {"pinned", "Bytes registered now, counted on each adapter"},
    [COUNTER_QUEUE_PAIRS] = {"queue_pairs",
                             "Reliable queue pairs that exist now; with XRC, those that send"},
};

uint64_t stats_counter(const struct transport *transport, enum counter counter)
{
    bool counts_fast_path = counter == COUNTER_INLINE || counter == COUNTER_RING_SENDS;

    return transport->counters[counter] + (counts_fast_path ? transport->fast_ring_sends : 0);
}

bool stats_rail(const struct transport *transport, unsigned index, struct rail_stats *stats)
{
    if (index >= devices_of(transport)->rail_count)
        return false;

    const struct rail *rail = rail_at(transport, index);
    *stats = (struct rail_stats){rail_name(rail), rail_works(rail), rail->connections, rail->bytes};
    return true;
}

static const char *ways_to_post(const struct transport *transport)
{
    bool any_direct = false, any_plain = false;

    FOR_EACH_ADAPTER (adapter, transport) {
        any_direct |= adapter->posting.is_chosen && adapter->posting.kind == CQ_DIRECT;
        any_plain |= adapter->posting.is_chosen && adapter->posting.kind != CQ_DIRECT;
    }
    return !any_direct ? "verbs" : any_plain ? "mlx5,verbs" : "mlx5";
}

void stats_format(const struct transport *transport, char *text, size_t size)
{
    const struct conn_table *conns = conns_of(transport);
    const struct connector *first = rail_at(transport, 0)->connector, *other = NULL;

    FOR_EACH_RAIL (rail, transport)
        if (rail->connector != first)
            other = rail->connector;
    snprintf(text, size, "host=%s rank=%" PRIu32 " transport=%s connect=%s%s%s",
             devices_of(transport)->address->host, (uint32_t)transport->name,
             !conns->has_used_xrc ? "rc"
             : conns->has_used_rc ? "xrc,rc"
                                  : "xrc",
             first->name, other ? "," : "", other ? other->name : "");
    for (unsigned i = 0; i <= COUNTER_PINNED_PEAK; i++)
        text_append(text, size, " %s=%" PRIu64, counter_descriptions[i].name,
                    stats_counter(transport, i));
    FOR_EACH_RAIL (rail, transport)
        text_append(text, size, " bytes_%s=%" PRIu64, rail_name(rail), rail->bytes);
    text_append(text, size, " post=%s", ways_to_post(transport));
}
