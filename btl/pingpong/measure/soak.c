#include "btl/pingpong/measure/soak.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "async/device.h"
#include "btl/pingpong/measure/workload.h"

#define TICK_INTERVAL (5 * MILLISECOND)
#define NOTABLE_STALL (250 * MILLISECOND)

struct soak {
    struct run *run;
    struct traffic *traffic;
    struct tool *tool;
    async_id timer;
    uint64_t start, shown_at, timeout;
    bool told_of_silence;
    struct soak_totals totals;
    uint64_t shown_bytes[MAX_RAILS];
    unsigned connections[MAX_RAILS];
    bool migration_is_unreported, repair_is_unreported; /* until the next check passes */

    /*
     * The kernel sends port events to every context of a device. So these contexts, which are the
     * soak's own, get the same events as the transport's.
     */
    unsigned watch_count;
    struct device_watch {
        struct soak *soak;
        const char *name;
        struct ibv_context *context;
        struct async_device *device;
    } watches[MAX_RAILS];
};

static double seconds_since(struct soak *soak, uint64_t time)
{
    return (double)(async_now(&soak->tool->base) - time) / SECOND;
}

static void add_event(struct soak *soak, const char *kind, const char *rail, const char *detail,
                      double stall)
{
    report_event(&soak->tool->report,
                 &(struct soak_event){seconds_since(soak, soak->start), kind, rail, detail, stall});
}

static void on_notice(void *argument, const char *text)
{
    add_event(argument, "notice", NULL, text, NAN);
}

static void stop_watching(struct device_watch *watch)
{
    if (watch->device)
        async_device_remove(watch->device);
    if (watch->context)
        ibv_close_device(watch->context);
    watch->device = NULL;
    watch->context = NULL;
}

static void on_device_event(void *argument, const struct async_event *event)
{
    struct device_watch *watch = argument;
    char name[HOST_NAME_SIZE] = "";

    text_append(name, sizeof name, "%s", watch->name);
    if (event->port)
        text_append(name, sizeof name, ":%u", event->port);
    watch->soak->totals.events++;
    add_event(watch->soak, "event", name, ibv_event_type_str(event->type), NAN);
    if (event->action == ASYNC_DEVICE_FAILED)
        stop_watching(watch);
}

/* Called again and again, so that a device that has come back is watched again. */
static void start_watching(struct soak *soak)
{
    for (struct device_watch *watch = soak->watches; watch < soak->watches + soak->watch_count;
         watch++) {
        if (!watch->context)
            watch->context = device_open(watch->name);
        if (watch->context && !watch->device)
            watch->device =
                async_device_add(&soak->tool->base, watch->context, on_device_event, watch);
    }
}

static void choose_devices(struct soak *soak)
{
    const struct survey *survey = &soak->tool->survey;

    for (unsigned i = 0; i < survey->rail_count; i++)
        if (survey_is_first_of_device(survey, i))
            soak->watches[soak->watch_count++] =
                (struct device_watch){.soak = soak, .name = survey->ports[i].device};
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
            add_event(soak, "connection", stats.name, "the port is in use", NAN);
        soak->connections[i] = stats.connections;
    }
    soak->migration_is_unreported |= has_grown(soak, COUNTER_MIGRATIONS, &totals->migrations);
    if (has_grown(soak, COUNTER_REPAIRS, &totals->repairs)) {
        add_event(soak, "fault", loser, "a connection was lost", NAN);
        soak->repair_is_unreported = true;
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
    start_watching(soak);
}

/* Runs from a timer, so that the soak keeps reporting while the traffic is stalled. */
static void on_tick(void *argument)
{
    struct soak *soak = argument;
    uint32_t duration = soak->tool->options.duration;

    traffic_tick(soak->traffic);
    look_at_transport(soak);
    show_rails(soak);
    if (soak->traffic->stalled_for >= soak->timeout && !soak->told_of_silence) {
        add_event(soak, "silence", NULL, "no answer comes; still waiting", NAN);
        soak->told_of_silence = true;
    }
    soak->traffic->is_stopped |= duration && soak->totals.seconds >= duration;
    async_timer_start(&soak->tool->base, soak->timer, TICK_INTERVAL);
}

static bool check(void *context, enum operation operation, size_t size)
{
    struct soak *soak = context;
    struct traffic *traffic = soak->traffic;

    run_note_step(soak->run, operation, size);
    if (!workload_check(traffic, operation, size))
        return false;
    soak->totals.checks++;
    traffic_tick(traffic);
    look_at_transport(soak);

    double stall = (double)traffic->longest_stall / SECOND;
    if (soak->migration_is_unreported)
        add_event(soak, "migration", NULL, "now on the alternate path", stall);
    if (soak->repair_is_unreported)
        add_event(soak, "repair", NULL, "no data was lost", stall);
    if (!soak->migration_is_unreported && !soak->repair_is_unreported &&
        traffic->longest_stall >= NOTABLE_STALL)
        add_event(soak, "stall", NULL, "it ended by itself", stall);
    soak->migration_is_unreported = soak->repair_is_unreported = soak->told_of_silence = false;
    traffic->longest_stall = traffic->stalled_for = 0;
    return true;
}

void soak_run(struct run *run)
{
    struct traffic *traffic = &run->traffic;
    struct tool *tool = traffic->tool;
    struct soak soak = {.run = run, .traffic = traffic, .tool = tool, .timeout = traffic->timeout};

    soak.timer = async_timer_add(&tool->base, on_tick, &soak);
    if (!soak.timer) {
        traffic_fail(traffic, CAUSE_SYSTEM_ERROR, "out of memory");
        return;
    }
    traffic->timeout = 0;
    side_channel_set_timeout(&tool->channel, SOAK_SIDE_CHANNEL_TIMEOUT);
    tool->on_notice = on_notice;
    tool->notice_argument = &soak;
    choose_devices(&soak);
    start_watching(&soak);
    report_soak_start(&tool->report);

    soak.start = soak.shown_at = traffic->ticked_at = async_now(&tool->base);
    traffic->longest_stall = traffic->stalled_for = 0;
    on_tick(&soak);
    while (workload_each(&tool->options, check, &soak))
        continue;

    if (traffic->stalled_for >= soak.timeout && !traffic->fault.cause) {
        traffic->is_stopped = false;
        traffic_fail(traffic, CAUSE_DEAD_PATH, "no answer for the last %.0f s of the soak",
                     (double)traffic->stalled_for / SECOND);
    }
    soak.totals.data_was_right = traffic->fault.cause != CAUSE_WRONG_DATA;
    report_soak_end(&tool->report, &soak.totals);
    for (unsigned i = 0; i < soak.watch_count; i++)
        stop_watching(&soak.watches[i]);
    tool->on_notice = NULL;
    tool->notice_argument = NULL;
    async_remove(&tool->base, soak.timer, false);
    side_channel_set_timeout(&tool->channel, tool_side_channel_timeout(tool));
    /* A signal is the normal end of a soak, and must not make the verdict "interrupted". */
    tool_forget_interruption();
}
