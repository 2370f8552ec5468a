/* Tries each rail alone, and says what is wrong with those that fail. */
#ifndef BTL_PINGPONG_DIAGNOSE_PROBE_H
#define BTL_PINGPONG_DIAGNOSE_PROBE_H

#include "btl/pingpong/control/tool.h"

/*
 * Sets a bit in `bad` for each port that is up and yet fails. Returns the number of pairs of ports
 * that work; 0 means that the test must end.
 */
unsigned probe_rails(struct tool *tool, uint32_t bad[SIDE_COUNT]);

#endif
