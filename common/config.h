/* The btl_verbs_* parameters: one table serves the component, ompi_info and the pingpong. */
#ifndef COMMON_CONFIG_H
#define COMMON_CONFIG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/log.h"
#include "common/parse.h"

#define CONFIG_PREFIX "btl_verbs_"
#define CONFIG_AUTO UINT32_MAX
#define CONFIG_STATUS_DIR "/dev/shm"

enum { CONFIG_PATH_SIZE = 1024, MAX_STRIPE_QPS = 8 };

enum config_transport { TRANSPORT_AUTO, TRANSPORT_RC, TRANSPORT_XRC };
enum config_connect { CONNECT_AUTO, CONNECT_UD, CONNECT_RDMACM };
enum config_rings { RINGS_AUTO, RINGS_ON, RINGS_OFF };
enum config_direct { DIRECT_AUTO, DIRECT_OFF };
enum config_atomics { ATOMICS_AUTO, ATOMICS_HARDWARE, ATOMICS_MESSAGES };

struct config {
    struct interface_list if_include, if_exclude;
    struct subnet_list ipaddr_include;
    bool stats, verbose, required, apm;
    uint32_t transport, connect, rings, direct, atomics;
    uint32_t gid_index, pkey, service_level, traffic_class;
    uint32_t stripe_qps, timeout;
    uint32_t no_port_timeout, peer_timeout;                        /* seconds; 0 is no limit */
    char status_dir[CONFIG_PATH_SIZE], keep_dir[CONFIG_PATH_SIZE]; /* empty for none */
    /* The fields below have no btl_verbs_* parameter: only btl_openib_* settings change them. */
    bool allow_infiniband, warn_nonexistent;
    uint32_t max_inline, min_rnr_timer;
    uint32_t openib_eager_limit, openib_flags; /* CONFIG_AUTO if not set */
};

/* Returns if_include or if_exclude, whichever is set. The list is empty if neither is. */
static inline const struct interface_list *config_interfaces(const struct config *config)
{
    return config->if_include.count ? &config->if_include : &config->if_exclude;
}

enum config_type {
    CONFIG_BOOLEAN,
    CONFIG_NUMBER,
    CONFIG_NUMBER_OR_AUTO,
    CONFIG_CHOICE,
    CONFIG_AUTO_ON_OFF,
    CONFIG_AUTO_OFF,
    CONFIG_INTERFACES,
    CONFIG_SUBNETS,
    CONFIG_PATH,
};

struct config_parameter {
    const char *name; /* without the prefix btl_verbs_ */
    enum config_type type;
    uint32_t largest;    /* the upper limit of a number */
    size_t offset;       /* of the field in struct config */
    const char *initial; /* the default, as a user would write it; NULL for an empty list */
    const char *form;    /* what an error tells the user to write; for CONFIG_CHOICE, "a|b|c" */
    const char *help;
};

enum { CONFIG_PARAMETER_COUNT = 22 };
extern const struct config_parameter config_parameters[CONFIG_PARAMETER_COUNT];

/* Returns the user's value for a parameter's full name, or NULL if the user set none. */
typedef const char *config_lookup(void *context, const char *name);

/*
 * Sets every field from the defaults, then btl_openib_*, then btl_verbs_*. Returns false after
 * logging each value that is wrong.
 */
bool config_load(struct config *config, config_lookup *lookup, void *context,
                 const struct log *log);
/* A config_lookup for programs without Open MPI: reads OMPI_MCA_<name> from the environment. */
const char *config_from_environment(void *context, const char *name);

/*
 * Parses `text` into the field at the parameter's offset in `config`. Returns false after logging a
 * wrong value, under the name that the user wrote: `spelled`.
 */
bool config_set(void *config, const struct config_parameter *parameter, const char *spelled,
                const char *text, const struct log *log);
const struct config_parameter *config_find(const char *name);
/* Logs why a value is wrong (`problem`) and what to write instead (`form`). Returns false. */
bool config_reject(const struct log *log, const char *spelled, const char *text,
                   const char *problem, const char *form);
/*
 * Logs a notice with the nearest right name, if `name` has our prefix and is not among `known`,
 * which ends with NULL; or if it is one of openib's but for letter case or punctuation. Without
 * `knows_all`, only a near miss is a mistake.
 */
void config_check_name(const char *name, const char *const *known, bool knows_all,
                       const struct log *log);
/* Logs a notice if a parameter file has line ends that hide its settings from Open MPI. */
void config_check_line_ends(const char *path, const struct log *log);

#endif
