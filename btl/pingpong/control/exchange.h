/* The steps of the side channel's protocol that the client and the server share. */
#ifndef BTL_PINGPONG_CONTROL_EXCHANGE_H
#define BTL_PINGPONG_CONTROL_EXCHANGE_H

#include "btl/pingpong/control/tool.h"

/* On failure, the next three close the side channel and add the reason to the tool's verdict. */

/* Waits for the other end's next control message. Returns NULL on failure. */
struct control_msg *exchange_await(struct tool *tool, const char *step);
/* Checks that a message has that type, and that the fields read so far were valid and its last. */
bool exchange_check(struct tool *tool, const struct control_msg *msg, enum control_msg_type type,
                    const char *step);
/* Checks the other end's versions, and stores its description in the tool's `hosts`. */
bool exchange_read_hello(struct tool *tool, struct control_msg *msg);

void exchange_send_hello(struct tool *tool);
/* Waits up to a second for queued messages to be written, and closes the side channel. */
void exchange_disconnect(struct tool *tool);

#endif
