/* What the tool can find wrong, and what it advises. */
#ifndef BTL_PINGPONG_BASE_FINDING_H
#define BTL_PINGPONG_BASE_FINDING_H

#include "common/util.h"

/* The values are the exit codes, and match those of a Nagios plug-in. */
enum status { STATUS_HEALTHY, STATUS_DEGRADED, STATUS_FAILED, STATUS_MISUSE };

/*
 * The numbers cross the side channel, so add new causes at the end. An older peer rejects a number
 * above CAUSE_USAGE: see code_cause for how a later cause is sent.
 */
enum cause {
    CAUSE_NONE,
    CAUSE_NO_DEVICE,
    CAUSE_NO_PROVIDER,
    CAUSE_NO_PERMISSION,
    CAUSE_DEVICE_ERROR,
    CAUSE_NO_PORT_SELECTED,
    CAUSE_PORT_DOWN,
    CAUSE_NO_SUBNET_MANAGER,
    CAUSE_NO_ADDRESS,
    CAUSE_LOCK_LIMIT,
    CAUSE_NO_COMMON_GID,
    CAUSE_NO_COMMON_SUBNET,
    CAUSE_PKEY_MISMATCH,
    CAUSE_DEAD_PATH,
    CAUSE_PATH_MTU,
    CAUSE_BAD_RAIL,
    CAUSE_UNSTABLE_PATH,
    CAUSE_WRONG_DATA,
    CAUSE_WIRE_VERSION,
    CAUSE_NOBODY_LISTENING,
    CAUSE_SERVER_BUSY,
    CAUSE_PEER_LOST,
    CAUSE_BAD_PEER,
    CAUSE_OVER_LIMIT,
    CAUSE_SYSTEM_ERROR,
    CAUSE_INTERRUPTED,
    CAUSE_USAGE,
    CAUSE_NO_RDMA_CM,
    CAUSE_COUNT,
};

struct cause_text {
    const char *name, *explanation, *fix;
};

enum side { SIDE_CLIENT, SIDE_SERVER, SIDE_COUNT };
enum { MAX_FINDINGS = 16, SAW_SIZE = 360 };

struct finding {
    enum cause cause;
    char step[160];
    char saw[SIDE_COUNT][SAW_SIZE]; /* empty if that end saw nothing */
};

struct verdict {
    enum status status;
    unsigned count;
    struct finding findings[MAX_FINDINGS];
};

const struct cause_text *cause_text(enum cause cause);
/* Returns CAUSE_NO_RDMA_CM if a device error's text says that rdma_cm did not open, or `cause`. */
enum cause cause_refine(enum cause cause, const char *text);
const char *status_name(enum status status);
const char *side_name(enum side side);

/* Appends to the text of what one end saw. */
void finding_note(struct finding *finding, enum side side, const char *format, ...) PRINTF_LIKE(3);
/* Adds a finding, and makes the verdict at least as bad as `status`. */
void verdict_add(struct verdict *verdict, enum status status, const struct finding *finding);
/* Adds a finding that one end saw, and that ends the test. */
void verdict_fail(struct verdict *verdict, enum cause cause, const char *step, enum side side,
                  const char *format, ...) PRINTF_LIKE(5);

#endif
