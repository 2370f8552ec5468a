#include "chaos.h"

#include <errno.h>
#include <string.h>

/* Both leave room for a supervisor that is woken late. */
#define LONGEST_INTERVAL NANOSECONDS(900 * MILLISECOND)
#define LONGEST_FAULT NANOSECONDS(1800 * MILLISECOND)

/* A draw can find nothing to break, such as a LID on RoCE. */
enum { DRAWS_PER_FAULT = 64 };

enum chaos_kind {
    CHAOS_PORT,
    CHAOS_CABLE,
    CHAOS_ROUTE,
    CHAOS_ADAPTER,
    CHAOS_LID,
    CHAOS_GID,
    CHAOS_QP,
    CHAOS_DELIVERED,
    CHAOS_LATE,
    CHAOS_DATAGRAMS,
    CHAOS_EVENTS,
    CHAOS_REQUESTS,
    CHAOS_REPLIES,
    CHAOS_KINDS,
};

static const char *const names[CHAOS_KINDS] = {
    "port",      "cable", "route",     "adapter", "lid",      "gid",     "qp",
    "delivered", "late",  "datagrams", "events",  "requests", "replies",
};

const char *softib_chaos_name(unsigned index)
{
    return index < CHAOS_KINDS ? names[index] : NULL;
}

static uint64_t draw(uint64_t bound)
{
    return random_next(&fabric->chaos.random_state) % bound;
}

static struct softib_port name_of_port(int index)
{
    const struct port *port = port_at(index);

    return (struct softib_port){port->adapter / fabric->adapters_per_host,
                                port->adapter % fabric->adapters_per_host, port->number};
}

/* A quarter go to UD, and the rest to whichever connected types the adapter has. */
static int fail_some_qp(struct softib_port where, int detail)
{
    static const enum softib_victim connected[] = {SOFTIB_RC_QP, SOFTIB_XRC_SEND_QP,
                                                   SOFTIB_XRC_RECV_QP};
    int error = ENOENT;

    if (detail % 4 == 0)
        return softib_fail_object(where.host, where.adapter, SOFTIB_UD_QP, detail / 4);
    for (size_t i = 0; error && i < ARRAY_LENGTH(connected); i++)
        error =
            softib_fail_object(where.host, where.adapter,
                               connected[(detail % 4 + i) % ARRAY_LENGTH(connected)], detail / 4);
    return error;
}

static int inject(enum chaos_kind kind, struct softib_port where, int detail)
{
    switch (kind) {
    case CHAOS_PORT:
        return softib_set_port_up(where, false);
    case CHAOS_CABLE:
        return softib_set_cable(where, SOFTIB_CUT_IN + detail % 3);
    case CHAOS_ROUTE:
        return softib_set_route_cut(where, detail % (1 << fabric->lmc), true);
    case CHAOS_ADAPTER:
        return softib_set_adapter_lost(where.host, where.adapter, true);
    case CHAOS_LID:
        return softib_change_lid(where);
    case CHAOS_GID:
        return fabric->profile.roce ? softib_remove_gids(where) : EINVAL;
    case CHAOS_QP:
        return fail_some_qp(where, detail);
    case CHAOS_DELIVERED:
        return softib_fail_after_delivery(where);
    case CHAOS_LATE:
        return softib_fail_before_delivery(where);
    case CHAOS_REQUESTS:
        return softib_set_loss(where, SOFTIB_LOSE_REQUESTS);
    case CHAOS_REPLIES:
        return softib_set_loss(where, SOFTIB_LOSE_REPLIES);
    case CHAOS_DATAGRAMS:
        return softib_disturb_datagrams(30, 30, 30);
    default:
        return softib_disturb_events(detail % 2 ? 50 : 0, detail % 100 * MILLISECOND);
    }
}

void chaos_heal(const struct task *task)
{
    struct softib_port where = name_of_port(task->arguments[1]);

    switch (task->arguments[0]) {
    case CHAOS_PORT:
        softib_set_port_up(where, true);
        break;
    case CHAOS_CABLE:
        softib_set_cable(where, SOFTIB_MENDED);
        break;
    case CHAOS_ROUTE:
        softib_set_route_cut(where, task->arguments[2] % (1 << fabric->lmc), false);
        break;
    case CHAOS_ADAPTER:
        softib_set_adapter_lost(where.host, where.adapter, false);
        break;
    case CHAOS_LID:
        softib_restore_lid(where);
        break;
    case CHAOS_GID:
        softib_restore_gids(where);
        break;
    case CHAOS_DELIVERED:
    case CHAOS_LATE:
        softib_spare_next_request(where);
        softib_release_late_packets();
        break;
    case CHAOS_REQUESTS:
    case CHAOS_REPLIES:
        softib_set_loss(where, SOFTIB_LOSE_NOTHING);
        break;
    case CHAOS_DATAGRAMS:
        softib_disturb_datagrams(0, 0, 0);
        break;
    case CHAOS_EVENTS:
        softib_disturb_events(0, 0);
        break;
    default:
        break;
    }
}

static void schedule_draw(void)
{
    uint64_t longest = LONGEST_INTERVAL / fabric->chaos.rate;

    task_add(TASK_DRAW_FAULT, longest / 2 + draw(longest / 2), NULL);
}

/* At a high rate most faults are short, or nothing would work; some still outlast the retries. */
static uint64_t draw_duration(void)
{
    unsigned rate = fabric->chaos.rate;

    return 1 + draw(draw(2 * rate) == 0 ? LONGEST_FAULT : LONGEST_FAULT / rate);
}

static enum chaos_kind draw_kind(void)
{
    unsigned kinds = fabric->chaos.kinds;

    for (unsigned skip = draw(__builtin_popcount(kinds)); skip; skip--)
        kinds &= kinds - 1;
    return __builtin_ctz(kinds);
}

void chaos_draw(void)
{
    fabric->chaos.started = fabric->chaos.rate > 0;
    if (!fabric->chaos.started)
        return;
    for (int i = 0; i < DRAWS_PER_FAULT; i++) {
        enum chaos_kind kind = draw_kind();
        int port = draw(port_count());
        int detail = draw(INT32_MAX);

        if (inject(kind, name_of_port(port), detail) == 0) {
            struct task *heal = task_add(TASK_HEAL_FAULT, draw_duration(), NULL);

            heal->arguments[0] = kind;
            heal->arguments[1] = port;
            heal->arguments[2] = detail;
            fabric->stats.faults++;
            break;
        }
    }
    schedule_draw();
}

void chaos_note_connection(void)
{
    if (fabric->chaos.rate && !fabric->chaos.started) {
        fabric->chaos.started = true;
        schedule_draw();
    }
}

/* Returns 0 if any name is unknown. */
static unsigned parse_kinds(const char *list)
{
    unsigned kinds = 0;

    do {
        size_t length = strcspn(list, ",");
        int kind = 0;

        while (strlen(names[kind]) != length || strncmp(list, names[kind], length) != 0)
            if (++kind == CHAOS_KINDS)
                return 0;
        kinds |= 1U << kind;
        list += length;
    } while (*list++);
    return kinds;
}

int softib_start_chaos(unsigned rate, const char *kinds)
{
    LOCK_UNTIL_RETURN();
    unsigned chosen = kinds ? parse_kinds(kinds) : (1U << CHAOS_KINDS) - 1;

    if (!rate || rate > MAX_CHAOS_RATE || !chosen)
        return EINVAL;
    fabric->chaos.rate = rate;
    fabric->chaos.kinds = chosen;
    return 0;
}

void softib_stop_chaos(void)
{
    LOCK_UNTIL_RETURN();
    fabric->chaos.rate = 0;
}
