#include "btl/pingpong/measure/soak.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "async/device.h"
#include "btl/pingpong/measure/workload.h"

#define WATCH_INTERVAL (5 * MILLISECOND)
#define NOTABLE_STALL (250 * MILLISECOND)

struct soak {
    struct attempt *attempt;
    struct traffic *traffic;
    struct tool *tool;
    async_id timer;
    uint64_t start, shown_at, patience;
    bool told_of_silence;
    struct soak_totals totals;
    uint64_t shown_bytes[MAX_RAILS];
    unsigned connections[MAX_RAILS];
    bool owes_migration, owes_repair; /* reported when traffic is seen to flow again */

    /* A device tells each of its contexts about ports, so these hear what the transport hears. */
    unsigned listener_count;
    struct listener {
        struct soak *soak;
        const char *name;
        struct ibv_context *context;
        struct async_device *device;
    } listeners[MAX_RAILS];
};

static double seconds_since(struct soak *soak, uint64_t time)
{
    return (double)(async_now(&soak->tool->base) - time) / SECOND;
}

static void tell(struct soak *soak, const char *kind, const char *rail, const char *detail,
                 double stall)
{
    report_event(&soak->tool->report,
                 &(struct soak_event){seconds_since(soak, soak->start), kind, rail, detail, stall});
}

static void on_notice(void *argument, const char *text)
{
    tell(argument, "notice", NULL, text, NAN);
}

static void stop_listening(struct listener *listener)
{
    if (listener->device)
        async_device_remove(listener->device);
    if (listener->context)
        ibv_close_device(listener->context);
    listener->device = NULL;
    listener->context = NULL;
}

static void on_device_event(void *argument, const struct async_event *event)
{
    struct listener *listener = argument;
    char name[HOST_NAME_SIZE] = "";

    text_append(name, sizeof name, "%s", listener->name);
    if (event->port)
        text_append(name, sizeof name, ":%u", event->port);
    listener->soak->totals.events++;
    tell(listener->soak, "event", name, ibv_event_type_str(event->type), NAN);
    if (event->action == ASYNC_DEVICE_FAILED)
        stop_listening(listener);
}

/* Also takes up a device that has come back. */
static void start_listening(struct soak *soak)
{
    for (struct listener *listener = soak->listeners;
         listener < soak->listeners + soak->listener_count; listener++) {
        if (!listener->context)
            listener->context = device_open(listener->name);
        if (listener->context && !listener->device)
            listener->device =
                async_device_add(&soak->tool->base, listener->context, on_device_event, listener);
    }
}

static void choose_listeners(struct soak *soak)
{
    const struct survey *survey = &soak->tool->survey;

    for (unsigned i = 0; i < survey->rail_count; i++)
        if (survey_is_first_of_device(survey, i))
            soak->listeners[soak->listener_count++] =
                (struct listener){.soak = soak, .name = survey->ports[i].device};
}

static bool has_grown(struct soak *soak, enum counter counter, uint64_t *total)
{
    uint64_t before = *total;

    *total = stats_counter(soak->traffic->transport, counter);
    return *total > before;
}

static void look_at_transport(struct soak *soak)
{
    struct soak_totals *totals = &soak->totals;
    const char *loser = NULL;
    struct rail_stats stats;

    for (unsigned i = 0; stats_rail(soak->traffic->transport, i, &stats); i++) {
        struct soak_rail *rail = &totals->rails[i];

        snprintf(rail->name.text, sizeof rail->name.text, "%s", stats.name);
        rail->state = !stats.works ? "down" : stats.connections ? "connected" : "idle";
        rail->bytes = stats.bytes;
        totals->rail_count = i + 1;
        if (stats.connections < soak->connections[i])
            loser = rail->name.text;
        if (stats.connections > soak->connections[i] && totals->repairs + totals->migrations)
            tell(soak, "connection", stats.name, "the port is in use", NAN);
        soak->connections[i] = stats.connections;
    }
    soak->owes_migration |= has_grown(soak, COUNTER_MIGRATIONS, &totals->migrations);
    if (has_grown(soak, COUNTER_REPAIRS, &totals->repairs)) {
        tell(soak, "fault", loser, "a connection was lost", NAN);
        soak->owes_repair = true;
    }
    totals->seconds = seconds_since(soak, soak->start);
    totals->longest_stall =
        MAX(totals->longest_stall, (double)soak->traffic->longest_stall / SECOND);
}

static void show_rails(struct soak *soak)
{
    double elapsed = seconds_since(soak, soak->shown_at);

    /* A file gets fewer lines than a terminal, where they overwrite each other. */
    if (elapsed < (isatty(STDOUT_FILENO) ? 1 : 5))
        return;
    for (unsigned i = 0; i < soak->totals.rail_count; i++) {
        struct soak_rail *rail = &soak->totals.rails[i];

        rail->bytes_per_second = (double)(rail->bytes - soak->shown_bytes[i]) / elapsed;
        soak->shown_bytes[i] = rail->bytes;
    }
    soak->shown_at = async_now(&soak->tool->base);
    report_soak_progress(&soak->tool->report, &soak->totals);
    start_listening(soak);
}

/* On a timer, so that it goes on while the traffic is stalled. */
static void watch(void *argument)
{
    struct soak *soak = argument;
    uint32_t duration = soak->tool->options.duration;

    traffic_review(soak->traffic);
    look_at_transport(soak);
    show_rails(soak);
    if (soak->traffic->stalled_for >= soak->patience && !soak->told_of_silence) {
        tell(soak, "silence", NULL, "no answer comes; still waiting", NAN);
        soak->told_of_silence = true;
    }
    soak->traffic->is_stopped |= duration && soak->totals.seconds >= duration;
    async_timer_start(&soak->tool->base, soak->timer, WATCH_INTERVAL);
}

static bool check(void *context, enum operation operation, size_t size)
{
    struct soak *soak = context;
    struct traffic *traffic = soak->traffic;

    attempt_note_step(soak->attempt, operation, size);
    if (!exercise_check(traffic, operation, size))
        return false;
    soak->totals.checks++;
    traffic_review(traffic);
    look_at_transport(soak);

    double stall = (double)traffic->longest_stall / SECOND;
    if (soak->owes_migration)
        tell(soak, "migration", NULL, "now on the alternate path", stall);
    if (soak->owes_repair)
        tell(soak, "repair", NULL, "no data was lost", stall);
    if (!soak->owes_migration && !soak->owes_repair && traffic->longest_stall >= NOTABLE_STALL)
        tell(soak, "stall", NULL, "it ended by itself", stall);
    soak->owes_migration = soak->owes_repair = soak->told_of_silence = false;
    traffic->longest_stall = traffic->stalled_for = 0;
    return true;
}

void soak_run(struct attempt *attempt)
{
    struct traffic *traffic = &attempt->traffic;
    struct tool *tool = traffic->tool;
    struct soak soak = {
        .attempt = attempt, .traffic = traffic, .tool = tool, .patience = traffic->patience};

    soak.timer = async_timer_add(&tool->base, watch, &soak);
    if (!soak.timer) {
        traffic_fail(traffic, CAUSE_SYSTEM_ERROR, "out of memory");
        return;
    }
    traffic->patience = 0;
    side_channel_set_patience(&tool->channel, SOAK_PATIENCE);
    tool->on_notice = on_notice;
    tool->notice_argument = &soak;
    choose_listeners(&soak);
    start_listening(&soak);
    report_soak_start(&tool->report);

    soak.start = soak.shown_at = traffic->reviewed_at = async_now(&tool->base);
    traffic->longest_stall = traffic->stalled_for = 0;
    watch(&soak);
    while (exercise_each(&tool->options, check, &soak))
        continue;

    if (traffic->stalled_for >= soak.patience && !traffic->fault.cause) {
        traffic->is_stopped = false;
        traffic_fail(traffic, CAUSE_DEAD_PATH, "no answer for the last %.0f s of the soak",
                     (double)traffic->stalled_for / SECOND);
    }
    soak.totals.data_was_right = traffic->fault.cause != CAUSE_WRONG_DATA;
    report_soak_end(&tool->report, &soak.totals);
    for (unsigned i = 0; i < soak.listener_count; i++)
        stop_listening(&soak.listeners[i]);
    tool->on_notice = NULL;
    tool->notice_argument = NULL;
    async_remove(&tool->base, soak.timer, false);
    side_channel_set_patience(&tool->channel, tool_patience(tool));
    /* A signal is how a soak is meant to end. */
    tool_forget_interruption();
}
