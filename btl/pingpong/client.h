#ifndef BTL_PINGPONG_CLIENT_H
#define BTL_PINGPONG_CLIENT_H

#include "btl/pingpong/control/tool.h"

/* Tests the fabric up to the server, and leaves the outcome in the tool's verdict. */
void client_run(struct tool *tool);

#endif
