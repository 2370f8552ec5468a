/* Preconditions and invariants. The meson option `assertions` decides whether they are checked. */
#ifndef COMMON_ASSERT_H
#define COMMON_ASSERT_H

#include <assert.h>

#ifdef WITH_ASSERTIONS
#define ASSERT(condition) assert(condition)
#else
/* The condition is still compiled, so it cannot rot, and its variables count as used. */
#define ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#endif
