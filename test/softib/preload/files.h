#ifndef SOFTIB_PRELOAD_FILES_H
#define SOFTIB_PRELOAD_FILES_H

#include <limits.h>

/* What to use in place of a path, which may be NULL. Each provider has its own answer. */
const char *path_stand_in(const char *path, char room[PATH_MAX]);

#endif
