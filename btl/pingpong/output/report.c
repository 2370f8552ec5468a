#include "btl/pingpong/output/report.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "btl/pingpong/base/text.h"
#include "common/assert.h"

void report_init(struct report *report, bool is_json, uint64_t lock_limit)
{
    *report = (struct report){.is_json = is_json};
    if (!is_json)
        return;
    json_open(&report->json, NULL, '{');
    json_string(&report->json, "version", PROJECT_VERSION);
    json_integer_if(&report->json, "lock_limit_bytes", lock_limit != UINT64_MAX, lock_limit);
}

void report_hosts(struct report *report, const char *client, const char *server)
{
    snprintf(report->hosts[SIDE_CLIENT], HOST_NAME_SIZE, "%s", client);
    snprintf(report->hosts[SIDE_SERVER], HOST_NAME_SIZE, "%s", server);
    if (!report->is_json)
        print_folded(stdout, "", "Client %s, server %s", client, server);
}

void report_forget_hosts(struct report *report)
{
    memset(report->hosts, 0, sizeof report->hosts);
}

void report_weak_ports(struct report *report, const struct host *host)
{
    ASSERT(report->weak_port_count <= HOST_MAX_WEAK_PORTS);
    report->weak_port_count +=
        host_find_weak_ports(host, report->weak_ports + report->weak_port_count);
}

/* Opens and closes the arrays of skipped sections too, as the JSON object always has them all. */
bool report_enter(struct report *report, enum section section)
{
    static const char *const names[] = {NULL, "ports", "rails", "results", "events", NULL};
    bool is_new = report->section < section;

    ASSERT(report->section <= section);
    for (; report->section < section; report->section++) {
        if (report->is_json && names[report->section])
            json_close(&report->json, ']');
        if (report->is_json && names[report->section + 1])
            json_open(&report->json, names[report->section + 1], '[');
    }
    return is_new;
}

void report_rail(struct report *report, const struct host_port *const ends[SIDE_COUNT],
                 enum cause cause)
{
    unsigned mtu = MIN(ends[SIDE_CLIENT]->mtu, ends[SIDE_SERVER]->mtu);
    bool is_first = report_enter(report, SECTION_RAILS);
    struct json *json = &report->json;

    if (report->is_json) {
        json_open(json, NULL, '{');
        json_string(json, "client_port", ends[SIDE_CLIENT]->name);
        json_string(json, "server_port", ends[SIDE_SERVER]->name);
        json_integer(json, "mtu", mtu);
        json_string(json, "result", cause_text(cause)->name);
        json_close(json, '}');
        return;
    }
    if (is_first)
        printf("\n%-18s %-18s %5s  %s\n", "client port", "server port", "MTU", "result");
    printf("%-18s %-18s %5u  %s\n", ends[SIDE_CLIENT]->name, ends[SIDE_SERVER]->name, mtu,
           cause_text(cause)->name);
}

void report_result(struct report *report, const struct result *result)
{
    double bytes_per_second = result->per_second * (double)result->size;
    bool is_first = report_enter(report, SECTION_RESULTS);
    struct json *json = &report->json;

    if (report->is_json) {
        json_open(json, NULL, '{');
        json_string(json, "operation", operation_name(result->operation));
        json_integer(json, "bytes", result->size);
        json_integer(json, "iterations", result->iterations);
        json_real(json, "latency_median_us", result->median);
        json_real(json, "latency_p99_us", result->percentile_99);
        json_real(json, "latency_max_us", result->maximum);
        json_real(json, "bytes_per_second", bytes_per_second);
        json_real(json, "messages_per_second", result->per_second);
        json_close(json, '}');
        return;
    }
    if (is_first)
        printf("\n%16s%s\n%-9s %6s %11s %11s %11s %11s %12s\n", "",
               "  ---- latency in microseconds -----", "operation", "bytes", "median", "99%",
               "maximum", "MB/s", "messages/s");
    printf("%-9s %6s %11.2f %11.2f %11.2f %11.2f %12.0f\n", operation_name(result->operation),
           size_word(result->size).text, result->median, result->percentile_99, result->maximum,
           bytes_per_second / 1e6, result->per_second);
}

void report_soak_start(struct report *report)
{
    report_enter(report, SECTION_EVENTS);
    fputs("\nSoaking. Pull cables now; Ctrl-C ends it.\n", report->is_json ? stderr : stdout);
}

static void erase_live_lines(struct report *report)
{
    if (report->live_lines)
        printf("\033[%uF\033[J", report->live_lines);
    report->live_lines = 0;
}

void report_event(struct report *report, const struct soak_event *event)
{
    struct json *json = &report->json;
    char label[64] = "", text[LOG_TEXT_SIZE] = "";

    erase_live_lines(report);
    if (report->is_json) {
        json_open(json, NULL, '{');
        json_real(json, "seconds", event->time);
        json_string(json, "kind", event->kind);
        json_string(json, "port", event->rail);
        json_string(json, "detail", event->detail);
        json_real(json, "stall_seconds", event->stall);
        json_close(json, '}');
        return;
    }
    text_append(label, sizeof label, "%8.2f s  %-12.12s ", event->time,
                event->rail ? event->rail : "");
    text_append(text, sizeof text, "%s: %s", event->kind, event->detail);
    if (!isnan(event->stall))
        text_append(text, sizeof text, "; traffic stalled for %.3f s", event->stall);
    print_folded(stdout, label, "%s", text);
}

void report_soak_progress(struct report *report, const struct soak_totals *totals)
{
    if (report->is_json)
        return;
    erase_live_lines(report);
    for (unsigned i = 0; i < totals->rail_count; i++) {
        const struct soak_rail *rail = &totals->rails[i];

        printf("%8.2f s  %-12.12s %-9s %10.2f MB/s, %s so far\n", totals->seconds, rail->name.text,
               rail->state, rail->bytes_per_second / 1e6, bytes_word(rail->bytes).text);
    }
    if (isatty(STDOUT_FILENO))
        report->live_lines = totals->rail_count;
}

void report_soak_end(struct report *report, const struct soak_totals *totals)
{
    struct json *json = &report->json;

    /*
     * The status lines are not erased, because the terminal's echo of ^C may have moved the cursor.
     */
    report_enter(report, SECTION_END);
    if (!report->is_json) {
        printf("\nSoaked for %.1f s, with %" PRIu64 " checks; %s.\n", totals->seconds,
               totals->checks,
               totals->data_was_right ? "all data was right" : "then data was wrong");
        printf("Events %" PRIu64 ", migrations %" PRIu64 ", repairs %" PRIu64
               "; longest stall %.3f s.\n",
               totals->events, totals->migrations, totals->repairs, totals->longest_stall);
        return;
    }
    report->has_soak = true;
    json_open(json, "soak", '{');
    json_real(json, "seconds", totals->seconds);
    json_integer(json, "checks", totals->checks);
    json_integer(json, "events", totals->events);
    json_integer(json, "migrations", totals->migrations);
    json_integer(json, "repairs", totals->repairs);
    json_real(json, "longest_stall_seconds", totals->longest_stall);
    json_open(json, "ports", '[');
    for (unsigned i = 0; i < totals->rail_count; i++) {
        json_open(json, NULL, '{');
        json_string(json, "port", totals->rails[i].name.text);
        json_string(json, "state", totals->rails[i].state);
        json_integer(json, "bytes", totals->rails[i].bytes);
        json_close(json, '}');
    }
    json_close(json, ']');
    json_close(json, '}');
}

static const char *unless_empty(const char *text)
{
    return text[0] ? text : NULL;
}

static void write_weak_ports(struct report *report)
{
    struct json *json = &report->json;

    json_open(json, "weak_ports", '[');
    for (unsigned i = 0; i < report->weak_port_count; i++) {
        const struct weak_port *weak = &report->weak_ports[i];

        json_open(json, NULL, '{');
        json_string(json, "host", weak->host);
        json_string(json, "port", weak->port);
        json_string(json, "measure", weak->measure == MEASURE_MTU ? "mtu" : "megabits_per_second");
        json_integer(json, "value", weak->value);
        json_string(json, "best_port", weak->best_port);
        json_integer(json, "best_value", weak->best_value);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void print_weak_port(const struct weak_port *weak)
{
    putchar('\n');
    if (weak->measure == MEASURE_MTU)
        print_folded(stdout, "Note: ",
                     "On %s, %s has an MTU of %u, but %s has %u. If they should be alike, check "
                     "the MTU of its interface and its switch port.",
                     weak->host, weak->port, weak->value, weak->best_port, weak->best_value);
    else
        print_folded(stdout, "Note: ",
                     "On %s, %s runs at %g Gb/s, but %s at %g Gb/s. If they should be alike, check "
                     "its cable and its switch port.",
                     weak->host, weak->port, weak->value / 1000.0, weak->best_port,
                     weak->best_value / 1000.0);
}

static void write_verdict(struct report *report, const struct verdict *verdict)
{
    struct json *json = &report->json;

    if (!report->has_soak)
        json_null(json, "soak");
    json_string(json, "client", unless_empty(report->hosts[SIDE_CLIENT]));
    json_string(json, "server", unless_empty(report->hosts[SIDE_SERVER]));
    write_weak_ports(report);
    json_open(json, "findings", '[');
    for (unsigned i = 0; i < verdict->count; i++) {
        const struct finding *finding = &verdict->findings[i];
        const struct cause_text *text = cause_text(finding->cause);

        json_open(json, NULL, '{');
        json_string(json, "cause", text->name);
        json_string(json, "step", finding->step);
        json_string(json, "client_saw", unless_empty(finding->saw[SIDE_CLIENT]));
        json_string(json, "server_saw", unless_empty(finding->saw[SIDE_SERVER]));
        json_string(json, "explanation", text->explanation);
        json_string(json, "fix", text->fix);
        json_close(json, '}');
    }
    json_close(json, ']');
    json_string(json, "status", status_name(verdict->status));
    json_close(json, '}');
}

static void print_finding(const struct report *report, const struct finding *finding)
{
    static const char *const labels[] = {"  Client saw: ", "  Server saw: "};
    const struct cause_text *text = cause_text(finding->cause);
    bool has_two_ends = report->hosts[SIDE_CLIENT][0];

    printf("\nProblem: %s\n", text->name);
    print_folded(stdout, "  While:      ", "%s", finding->step);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        if (finding->saw[side][0])
            print_folded(stdout, has_two_ends ? labels[side] : "  Saw:        ", "%s",
                         finding->saw[side]);
    print_folded(stdout, "  Cause:      ", "%s", text->explanation);
    print_folded(stdout, "  Fix:        ", "%s", text->fix);
}

void report_verdict(struct report *report, const struct verdict *verdict, const char *if_healthy)
{
    const char *status = status_name(verdict->status);
    char causes[LOG_TEXT_SIZE] = "";

    report_enter(report, SECTION_END);
    if (report->is_json) {
        write_verdict(report, verdict);
        return;
    }
    for (unsigned i = 0; i < report->weak_port_count; i++)
        print_weak_port(&report->weak_ports[i]);
    for (unsigned i = 0; i < verdict->count; i++) {
        const char *name = cause_text(verdict->findings[i].cause)->name;

        print_finding(report, &verdict->findings[i]);
        if (!strstr(causes, name))
            text_append(causes, sizeof causes, "%s%s", causes[0] ? ", " : "", name);
    }
    putchar('\n');
    print_folded(stdout, "", "%c%s: %s.", toupper(*status), status + 1,
                 verdict->count ? causes : if_healthy);
}
