/* Tries each rail alone, and says what is wrong with those that fail. */
#ifndef BTL_PINGPONG_DIAGNOSE_PROBE_H
#define BTL_PINGPONG_DIAGNOSE_PROBE_H

#include "btl/pingpong/control/tool.h"

/*
 * Sets a bit in `bad` for each port that seemed to work and does not. Returns how many pairs of
 * ports do; 0 means that the run must end.
 */
unsigned probe_rails(struct tool *tool, uint32_t bad[SIDE_COUNT]);

#endif
