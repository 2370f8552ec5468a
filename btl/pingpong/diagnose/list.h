#ifndef BTL_PINGPONG_DIAGNOSE_LIST_H
#define BTL_PINGPONG_DIAGNOSE_LIST_H

#include "btl/pingpong/control/tool.h"

/*
 * Prints every port, and whether a job would use it. Adds the wanted ports' faults to the verdict.
 */
void list_ports(struct tool *tool);

#endif
