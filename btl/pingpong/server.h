#ifndef BTL_PINGPONG_SERVER_H
#define BTL_PINGPONG_SERVER_H

#include "btl/pingpong/control/tool.h"

/*
 * Serves one client, or with --keep-serving one after another, and leaves the outcome in the
 * tool's verdict. If `port_fd` is not -1, the TCP port is written there once it is open.
 */
void server_run(struct tool *tool, int port_fd);

#endif
