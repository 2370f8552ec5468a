/* Everything that a test prints, as text or JSON. Call the functions in the order declared. */
#ifndef BTL_PINGPONG_OUTPUT_REPORT_H
#define BTL_PINGPONG_OUTPUT_REPORT_H

#include "btl/pingpong/base/host.h"
#include "btl/pingpong/base/options.h"
#include "btl/pingpong/output/json.h"

enum section {
    SECTION_START,
    SECTION_PORTS,
    SECTION_RAILS,
    SECTION_RESULTS,
    SECTION_EVENTS,
    SECTION_END
};

struct report {
    bool is_json;
    struct json json;
    enum section section;
    char hosts[SIDE_COUNT][HOST_NAME_SIZE];
    unsigned live_lines; /* a soak's status lines on a terminal, to be overwritten */
    bool has_soak;
    unsigned weak_port_count;
    struct weak_port weak_ports[SIDE_COUNT * HOST_MAX_WEAK_PORTS];
};

struct result {
    enum operation operation;
    uint64_t size, iterations;
    double median, percentile_99, maximum; /* microseconds */
    double per_second;
};

struct soak_event {
    double time; /* seconds into the soak */
    const char *kind, *rail, *detail;
    double stall; /* seconds; NaN if the event caused no stall */
};

struct soak_totals {
    double seconds, longest_stall;
    bool data_was_right;
    uint64_t checks, events, migrations, repairs;
    unsigned rail_count;
    struct soak_rail {
        struct host_name name;
        const char *state;
        uint64_t bytes;
        double bytes_per_second;
    } rails[MAX_RAILS];
};

void report_init(struct report *report, bool is_json, uint64_t lock_limit);
void report_hosts(struct report *report, const char *client, const char *server);
void report_forget_hosts(struct report *report);
/* Notes the host's weak ports, which are printed before the verdict. Call it once for each end. */
void report_weak_ports(struct report *report, const struct host *host);
/* Moves on to a section. Returns true if the section is new, and so needs a heading in text. */
bool report_enter(struct report *report, enum section section);
void report_rail(struct report *report, const struct host_port *const ends[SIDE_COUNT],
                 enum cause cause);
void report_result(struct report *report, const struct result *result);
void report_soak_start(struct report *report);
void report_event(struct report *report, const struct soak_event *event);
void report_soak_progress(struct report *report, const struct soak_totals *totals);
void report_soak_end(struct report *report, const struct soak_totals *totals);
/* `if_healthy` follows the status on the last line of text, if there is no finding. */
void report_verdict(struct report *report, const struct verdict *verdict, const char *if_healthy);

#endif
