#ifndef SOFTIB_MODEL_REPORT_H
#define SOFTIB_MODEL_REPORT_H

#include "common/util.h"

/* One line on stderr, written at once so that ranks do not interleave. */
void complain(const char *format, ...) PRINTF_LIKE(1);

/* Records that `call` broke a rule. Returns EINVAL, which is what most such calls fail with. */
int misuse(const char *call, const char *format, ...) PRINTF_LIKE(2);

#endif
