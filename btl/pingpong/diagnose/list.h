#ifndef BTL_PINGPONG_DIAGNOSE_LIST_H
#define BTL_PINGPONG_DIAGNOSE_LIST_H

#include "btl/pingpong/control/tool.h"

/* Prints every port, whether a job would use it and why not, and judges the wanted ones. */
void list_ports(struct tool *tool);

#endif
