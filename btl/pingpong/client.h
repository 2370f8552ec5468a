#ifndef BTL_PINGPONG_CLIENT_H
#define BTL_PINGPONG_CLIENT_H

#include "btl/pingpong/control/tool.h"

/* Leaves the outcome in the tool's verdict. */
void client_run(struct tool *tool);

#endif
