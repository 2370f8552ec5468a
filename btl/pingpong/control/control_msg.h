/*
 * What the two ends say on the side channel. The client asks and the server answers:
 *
 *     HELLO    ->  HELLO, or BUSY
 *     OPEN     ->  OPENED            then traffic on the fabric; repeated for each rail,
 *     CLOSE    ->  CLOSED            and once more for all of them
 *     VERDICT
 */
#ifndef BTL_PINGPONG_CONTROL_CONTROL_MSG_H
#define BTL_PINGPONG_CONTROL_CONTROL_MSG_H

#include "btl/pingpong/base/host.h"
#include "btl/transport.h"
#include "common/tcp_stream_frame.h"

enum parcel_type {
    PARCEL_HELLO = 1,
    PARCEL_BUSY,
    PARCEL_HEARTBEAT,
    PARCEL_OPEN,
    PARCEL_OPENED,
    PARCEL_CLOSE,
    PARCEL_CLOSED,
    PARCEL_VERDICT,
};

struct parcel {
    uint16_t type;
    bool is_incoming;
    bool broken; /* a field did not fit, or was out of range */
    size_t length, position;
    uint8_t bytes[STREAM_MAX_BODY];
};

/* A HELLO starts with these in every release, so that any two can tell that they differ. */
struct versions {
    uint32_t side_channel, wire;
};
#define OUR_VERSIONS ((struct versions){1, WIRE_VERSION})

struct request {
    uint32_t rails; /* a bit for each index in the survey */
    uint64_t size;
    uint32_t is_soak;
};

/* How to reach one end and its buffer. */
struct whereabouts {
    uint32_t address_length;
    uint8_t address[WIRE_MAX_ADDRESS];
    uint64_t buffer;
    struct region_handle handle;
};

/* One end's account of how things went. */
struct account {
    enum cause cause;
    char text[SAW_SIZE];
};

void parcel_start(struct parcel *parcel, enum parcel_type type);
void parcel_load(struct parcel *parcel, const struct stream_message *message);
/* Whether an incoming parcel held exactly what was read from it. */
bool parcel_is_sound(const struct parcel *parcel);

/* Each writes to an outgoing parcel, or reads from an incoming one. Text is escaped when read. */
void parcel_versions(struct parcel *parcel, struct versions *versions);
void parcel_host(struct parcel *parcel, struct host *host);
void parcel_request(struct parcel *parcel, struct request *request);
void parcel_whereabouts(struct parcel *parcel, struct whereabouts *whereabouts);
void parcel_account(struct parcel *parcel, struct account *account);
void parcel_verdict(struct parcel *parcel, struct verdict *verdict);

#endif
