/* The btl_openib_* settings that job scripts and site files still carry. */
#ifndef COMMON_OPENIB_H
#define COMMON_OPENIB_H

#include "common/config.h"

/*
 * Applies each btl_openib_* setting that no btl_verbs_* parameter overrides. Returns false after
 * logging each malformed value.
 */
bool openib_load(struct config *config, config_lookup *lookup, void *context,
                 const struct log *log);

#endif
