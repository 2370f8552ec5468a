/* The optional features of a port's adapter. */
#ifndef BTL_PINGPONG_DIAGNOSE_FEATURE_H
#define BTL_PINGPONG_DIAGNOSE_FEATURE_H

#include "common/verbs/survey.h"

enum feature {
    FEATURE_INLINE,
    FEATURE_SRQ,
    FEATURE_ATOMICS,
    FEATURE_ORDERED,
    FEATURE_APM,
    FEATURE_XRC,
    FEATURE_COUNT
};
enum presence { PRESENCE_NO, PRESENCE_YES, PRESENCE_UNKNOWN };

struct feature_name {
    const char *key, *text;
};

const struct feature_name *feature_name(enum feature feature);
/* A feature that only a trial can show is unknown for a port that is not in use. */
void features_find(const struct surveyed_port *port, enum presence found[FEATURE_COUNT]);

#endif
