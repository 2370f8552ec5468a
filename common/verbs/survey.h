/* Every port of the host: which ones become rails, in what order, and why not the others. */
#ifndef COMMON_VERBS_SURVEY_H
#define COMMON_VERBS_SURVEY_H

#include "common/config.h"
#include "common/locality.h"
#include "common/port.h"
#include "common/verbs/device.h"

enum { MAX_RAILS = 8, SURVEY_REASON_SIZE = 160 };

enum port_verdict {
    PORT_USED,
    PORT_STANDBY,  /* a rail, which carries nothing until port_problem clears */
    PORT_UNWANTED, /* by the user's settings, or one too many */
    PORT_BROKEN,   /* its device failed the probe: see `error` */
};

struct surveyed_port {
    char device[IBV_SYSFS_NAME_MAX];
    struct device_abilities abilities;
    struct port port;
    struct locality locality;
    enum rail_role role;
    enum port_verdict verdict;
    int error;
    uint8_t number;                  /* 0: the device did not open */
    char reason[SURVEY_REASON_SIZE]; /* empty for PORT_USED */
};

struct survey {
    struct surveyed_port *ports; /* the rails first, best first */
    unsigned count;
    unsigned rail_count; /* 0 unless one of them works now */
    uint64_t memlock_limit;
    bool memlock_is_waived; /* as for a process with CAP_IPC_LOCK; tried only if the limit is low */
};

/*
 * Leaves no device open. Logs what the user must hear: names that match nothing, a lock limit that
 * stopped the probe, and why no port is usable when some were asked for. Returns 0 or ENOMEM.
 */
int survey_take(struct survey *survey, const struct config *config, const struct log *log);
void survey_free(struct survey *survey);

/* Sets each port's role. A caller that leaves ports out calls this again. */
void survey_assign_roles(struct survey *survey);

/* Whether no better rail is on the same device. */
bool survey_is_first_of_device(const struct survey *survey, unsigned rail);

/* Adds "device:port (reason)" for each port that is wanted but not used. */
void survey_explain(const struct survey *survey, char *text, size_t size);
/* Logs the one message for a lock limit that is too low. */
void survey_report_memlock(const struct survey *survey, const struct log *log);

/* What one adapter needs pinned to carry traffic, rounded up. */
enum { MEMLOCK_NEEDED = 2 * MIB };

#endif
