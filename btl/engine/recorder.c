/* Keeps this rank's state in files, and obeys btl-verbs-drain. See docs/state-files.md. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "btl/engine/engine.h"
#include "btl/status/drain.h"
#include "btl/status/state_file.h"
#include "btl/status/waits.h"

/* With the step of 100 ms that they are rounded up to, a kept record is well under a second old. */
#define LIVE_INTERVAL (190 * MILLISECOND)
#define KEPT_INTERVAL (500 * MILLISECOND)
#define LIVE_RETRY_INTERVAL (10 * SECOND)

struct recorder {
    struct state_file live, kept;
    uint64_t live_at, kept_at, retry_at;
    uint64_t serial, started;
    uint64_t traffic, traffic_at; /* a sum that grows with any traffic, and when it last did */
    const char *phase;
    bool has_complained;
    char job_prefix[HOST_NAME_MAX + 16], name[NAME_MAX], batch_job[64];
    struct waits waits;
    struct record record;
};

static const char *batch_job(void)
{
    static const char *const variables[] = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"};

    for (size_t i = 0; i < ARRAY_LENGTH(variables); i++) {
        const char *value = getenv(variables[i]);

        if (value)
            return value;
    }
    return "";
}

static void record_identity(struct recorder *recorder, const struct transport *transport)
{
    struct record *record = &recorder->record;
    uint64_t now = transport_now(transport);

    record_text(record, "release", PROJECT_VERSION);
    record_number(record, "job", transport->name >> 32);
    record_number(record, "rank", (uint32_t)transport->name);
    record_number(record, "ranks", transport->peer_count);
    record_text(record, "host", devices_of(transport)->address->host);
    record_number(record, "pid", getpid());
    record_text(record, "program", program_invocation_short_name);
    record_text(record, "batch_job", recorder->batch_job);
    record_text(record, "phase", recorder->phase);
    record_number(record, "started_us", recorder->started);
    record_number(record, "time_us", log_time());
    record_number(record, "monotonic_us", now);
    record_number(record, "idle_us", now - recorder->traffic_at);
}

static void record_rail(struct record *record, const struct rail *rail)
{
    char guid[GUID_TEXT_SIZE];

    record_open(record, NULL, '{');
    record_text(record, "port", rail_name(rail));
    record_text(record, "guid", rail_guid(rail, guid));
    record_text(record, "state", rail_works(rail) ? "up" : "down");
    record_number(record, "connections", rail->connections);
    record_number(record, "bytes", rail->bytes);
    drain_record(rail, record);
    record_close(record, '}');
}

static void record_events(struct record *record, struct log_history *history)
{
    uint64_t count = history->count;

    record_number(record, "event_count", count);
    record_open(record, "events", '[');
    for (uint64_t number = 0; number < count && record_has_room(record); number++) {
        if (number == HISTORY_FIRST && count > HISTORY_FIRST + HISTORY_LATEST)
            number = count - HISTORY_LATEST;

        const struct log_event *event = log_history_at(history, number);
        record_open(record, NULL, '{');
        record_number(record, "time_us", event->time);
        record_text(record, "text", event->text);
        record_close(record, '}');
    }
    record_close(record, ']');
}

static void compose(struct recorder *recorder, struct transport *transport)
{
    struct record *record = &recorder->record;

    record_start(record);
    record_identity(recorder, transport);
    record_open(record, "counters", '{');
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        record_number(record, counter_descriptions[counter].name,
                      stats_counter(transport, counter));
    record_close(record, '}');
    record_open(record, "rails", '[');
    FOR_EACH_RAIL (rail, transport)
        record_rail(record, rail);
    record_close(record, ']');
    record_events(record, transport->log.history);
    record_open(record, "waits", '[');
    waits_record(&recorder->waits, transport, record);
    record_close(record, ']');
    record_seal(record, ++recorder->serial);
}

/* Only a user who chose the folder hears that it is useless. */
static void open_live_file(struct recorder *recorder, const struct transport *transport)
{
    const char *folder = transport->config.status_dir;
    int error = live_file_open(&recorder->live, folder, recorder->name, recorder->job_prefix);
    bool is_news = !recorder->retry_at && strcmp(folder, CONFIG_STATUS_DIR) != 0;

    if (error)
        (is_news ? log_notice : log_verbose)(
            &transport->log,
            "cannot keep a state file in %s (btl_verbs_status_dir): %s. The job goes on, and "
            "btl-verbs-status does not show it.",
            folder, strerror(error));
    recorder->retry_at = transport_now(transport) + (error ? LIVE_RETRY_INTERVAL : 0);
}

/* systemd empties /dev/shm of a user who logs out, so a file that is gone is made again. */
static void write_live_file(struct recorder *recorder, const struct transport *transport)
{
    struct state_file *file = &recorder->live;

    if (file->fd >= 0 && live_file_write(file, &recorder->record))
        return;
    live_file_close(file, recorder->name);
    if (transport->config.status_dir[0] && transport_now(transport) >= recorder->retry_at)
        open_live_file(recorder, transport);
    if (file->fd >= 0)
        live_file_write(file, &recorder->record);
}

static void check_kept_file(struct recorder *recorder, const struct transport *transport, int error)
{
    if (error && !recorder->has_complained &&
        log_is_first_on_host(&transport->log, "keep_dir", true))
        log_notice(&transport->log,
                   "cannot keep the counters in %s (btl_verbs_keep_dir): %s. The job goes on.",
                   transport->config.keep_dir, strerror(error));
    recorder->has_complained |= error != 0;
}

static void save(struct recorder *recorder, struct transport *transport, bool keeps)
{
    compose(recorder, transport);
    write_live_file(recorder, transport);
    if (keeps && recorder->kept.fd >= 0)
        check_kept_file(recorder, transport, kept_file_write(&recorder->kept, &recorder->record));
}

/* ACKs and probes do not count: they go on in a job that is stuck. */
static void note_traffic(struct recorder *recorder, const struct transport *transport, uint64_t now)
{
    static const enum counter kinds[] = {
        COUNTER_RING_RECEIVES, COUNTER_SHARED_RECEIVES, COUNTER_PRIVATE_RECEIVES, COUNTER_PUTS,
        COUNTER_GETS,          COUNTER_ATOMICS};
    uint64_t traffic = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++)
        traffic += stats_counter(transport, kinds[i]);
    if (traffic != recorder->traffic)
        recorder->traffic_at = now;
    recorder->traffic = traffic;
}

static void obey_drain_requests(struct transport *transport)
{
    enum rail_drain drains[MAX_RAILS];

    drain_read_requests(transport, drains);
    FOR_EACH_RAIL (rail, transport) {
        if (rail->drain == drains[rail->index])
            continue;
        rail_set_drain(rail, drains[rail->index]);
        if (adapter_is_open(rail->adapter))
            engine_query_rail(rail);
    }
}

void recorder_step(struct engine *engine)
{
    struct transport *transport = &engine->transport;
    struct recorder *recorder = engine->recorder;
    uint64_t now = transport_now(transport);

    if (!recorder || now < recorder->live_at)
        return;

    bool keeps = now >= recorder->kept_at;
    recorder->live_at = now + LIVE_INTERVAL;
    if (keeps)
        recorder->kept_at = now + KEPT_INTERVAL;
    obey_drain_requests(transport);
    note_traffic(recorder, transport, now);
    waits_review(&recorder->waits, transport);
    save(recorder, transport, keeps);
}

/* Job numbers recur, and a process starts MPI once for each session, so the name has the time. */
static void choose_name(struct recorder *recorder, uint64_t name)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof host - 1);
    snprintf(recorder->job_prefix, sizeof recorder->job_prefix, "%s@%" PRIu64 ".", host,
             name >> 32);
    snprintf(recorder->name, sizeof recorder->name, "%s%" PRIu32 ".%" PRIx64 ".state",
             recorder->job_prefix, (uint32_t)name, recorder->started);
}

void recorder_open(struct engine *engine)
{
    struct transport *transport = &engine->transport;
    const struct config *config = &transport->config;
    struct recorder *recorder;

    if (!transport->log.history || (!config->status_dir[0] && !config->keep_dir[0]) ||
        !(recorder = engine->recorder = calloc(1, sizeof *recorder)))
        return;
    recorder->live = recorder->kept = NO_STATE_FILE;
    recorder->started = log_time();
    recorder->traffic_at = transport_now(transport);
    recorder->phase = "running";
    snprintf(recorder->batch_job, sizeof recorder->batch_job, "%s", batch_job());
    choose_name(recorder, transport->name);
    if (config->keep_dir[0])
        check_kept_file(recorder, transport,
                        kept_file_open(&recorder->kept, config->keep_dir, recorder->name));
    obey_drain_requests(transport);
    save(recorder, transport, true);
}

static void enter_phase(struct engine *engine, const char *phase)
{
    if (!engine->recorder)
        return;
    engine->recorder->phase = phase;
    save(engine->recorder, &engine->transport, true);
}

void recorder_note_shutdown(struct engine *engine)
{
    enter_phase(engine, "finalizing");
}

void stats_note_giving_up(struct transport *transport)
{
    enter_phase(engine_of(transport), "gave-up");
}

void recorder_close(struct engine *engine)
{
    struct recorder *recorder = engine->recorder;

    if (!recorder)
        return;
    recorder->waits.count = 0;
    enter_phase(engine, "finished");
    live_file_close(&recorder->live, recorder->name);
    check_kept_file(recorder, &engine->transport, kept_file_close(&recorder->kept));
    free(recorder);
    engine->recorder = NULL;
}
