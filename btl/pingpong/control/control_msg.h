/*
 * The control messages on the side channel. The client asks, and the server answers:
 *
 *     HELLO    ->  HELLO, or BUSY
 *     OPEN     ->  OPENED            then traffic on the fabric; repeated for each rail,
 *     CLOSE    ->  CLOSED            and once more for all of them
 *     VERDICT
 *
 * An empty BUSY is a refusal. A BUSY that holds the number of clients ahead promises a HELLO when
 * the client's turn comes. An older client takes either for a refusal.
 *
 * An older peer rejects a HELLO with more fields, but ignores the body of a HEARTBEAT. So the
 * server sends its ports' rates in a HEARTBEAT, just before its HELLO.
 */
#ifndef BTL_PINGPONG_CONTROL_CONTROL_MSG_H
#define BTL_PINGPONG_CONTROL_CONTROL_MSG_H

#include "btl/pingpong/base/host.h"
#include "btl/transport.h"
#include "common/codec.h"
#include "common/tcp_stream_frame.h"

enum control_msg_type {
    CONTROL_MSG_HELLO = 1,
    CONTROL_MSG_BUSY,
    CONTROL_MSG_HEARTBEAT,
    CONTROL_MSG_OPEN,
    CONTROL_MSG_OPENED,
    CONTROL_MSG_CLOSE,
    CONTROL_MSG_CLOSED,
    CONTROL_MSG_VERDICT,
};

/* Do not copy one: its codec points into its own bytes. */
struct control_msg {
    uint16_t type;
    struct codec codec;
    uint8_t bytes[TCP_STREAM_MAX_BODY];
};

/*
 * In every release a HELLO starts with these numbers, so that any two releases can detect a
 * mismatch.
 */
struct versions {
    uint32_t side_channel, wire;
};
#define OUR_VERSIONS ((struct versions){1, WIRE_VERSION})

/* The client's OPEN asks the server for a transport on these rails, with a buffer of this size. */
struct open_request {
    uint32_t rails; /* a bit for each index in the survey */
    uint64_t size;
    uint32_t is_soak;
};

/* What the other end needs to reach this end's transport and buffer. */
struct peer_info {
    uint32_t address_length;
    uint8_t address[WIRE_MAX_ADDRESS];
    uint64_t buffer;
    struct region_handle handle;
};

/* One end's fault or warning, if it has one, and what it saw. */
struct status_report {
    enum cause cause;
    char text[SAW_SIZE];
};

void control_msg_start(struct control_msg *msg, enum control_msg_type type);
void control_msg_load(struct control_msg *msg, const struct tcp_stream_message *message);

/*
 * Each function below writes its fields to a message that was started, or reads them from one that
 * was loaded. Text is escaped when read. Released peers depend on these layouts.
 */
void control_msg_versions(struct control_msg *msg, struct versions *versions);
void control_msg_clients_ahead(struct control_msg *msg, uint32_t *count);
void control_msg_host(struct control_msg *msg, struct host *host);
/* The rate of each of the host's `port_count` ports. */
void control_msg_port_rates(struct control_msg *msg, struct host *host);
void control_msg_open_request(struct control_msg *msg, struct open_request *request);
void control_msg_peer_info(struct control_msg *msg, struct peer_info *peer_info);
void control_msg_status_report(struct control_msg *msg, struct status_report *status);
void control_msg_verdict(struct control_msg *msg, struct verdict *verdict);

#endif
