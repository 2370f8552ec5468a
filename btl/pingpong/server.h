#ifndef BTL_PINGPONG_SERVER_H
#define BTL_PINGPONG_SERVER_H

#include "btl/pingpong/control/tool.h"

/*
 * Serves one client, or with --keep-serving one after another, and leaves the outcome in the tool's
 * verdict. Unless `port_fd` is -1, writes the TCP port's number to that descriptor once listening.
 */
void server_run(struct tool *tool, int port_fd);

#endif
