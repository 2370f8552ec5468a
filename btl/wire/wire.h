/* Everything that crosses the wire, as docs/wire-format.md describes it. */
#ifndef BTL_WIRE_WIRE_H
#define BTL_WIRE_WIRE_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "btl/transport.h"

enum {
    WIRE_ALIGNMENT = 8,
    WIRE_MAX_PACKET = 256, /* the smallest MTU */
    /* InfiniBand's rdma_cm carries 56 bytes, and needs no flush address. */
    WIRE_MAX_PRIVATE_DATA = 64,
    WIRE_MAX_CONTROL = 128,
    WIRE_MAX_WINDOW = 1024,
    WIRE_MAX_LID_OFFSET = 3,
};

/* Follows the payload and its padding. `kind` is never 0, and a ring's reader polls it. */
struct trailer {
    __le32 conn; /* the receiver's key */
    __le32 sequence;
    __le32 ack; /* the next sequence number that the sender expects */
    __le16 length;
    uint8_t tag;
    uint8_t kind;
};

enum message_kind {
    MESSAGE_DATA = 1,
    MESSAGE_FRAGMENT,
    MESSAGE_LAST_FRAGMENT,
    MESSAGE_CONTROL,
    MESSAGE_UNSEQUENCED, /* a control message without a sequence number or a credit */
    MESSAGE_ACK_NOW = 0x80,
};

static inline size_t wire_length(size_t payload)
{
    return align_up(payload, WIRE_ALIGNMENT) + sizeof(struct trailer);
}

/* Writes, after the payload, the part of the trailer that a replay leaves as it is. */
static ALWAYS_INLINE struct trailer *wire_seal(void *payload, size_t length, uint32_t sequence,
                                               uint8_t tag, uint8_t kind)
{
    struct trailer *trailer = (void *)((char *)payload + align_up(length, WIRE_ALIGNMENT));

    trailer->sequence = htole32(sequence);
    trailer->length = htole16(length);
    trailer->tag = tag;
    trailer->kind = kind;
    return trailer;
}

/* Writes the rest of the trailer, just before each post. */
static ALWAYS_INLINE void wire_address(struct trailer *trailer, __le32 conn, uint32_t ack)
{
    trailer->conn = conn;
    trailer->ack = htole32(ack);
}

static ALWAYS_INLINE void *wire_payload(struct trailer *trailer, size_t length)
{
    return (char *)trailer - align_up(length, WIRE_ALIGNMENT);
}

enum rail_flag {
    RAIL_WORKS = 1,
    RAIL_MAIN = 2, /* not a spare */
    RAIL_NEEDS_GRH = 4,
    RAIL_MIGRATES = 8,
    RAIL_RDMACM = 16,
    RAIL_XRC = 32,
    RAIL_SERVES_ATOMICS = 64,
    RAIL_SLOW = 128, /* a spare for its speed, and not for its distance */
};

enum rail_drain {
    DRAIN_NONE,
    DRAIN_ASKED,  /* the rail carries only what no other can */
    DRAIN_FORCED, /* it carries nothing */
};

struct rail_address {
    uint32_t version; /* rises with every change */
    uint32_t qpn;     /* of the rail's UD QP; with rdma_cm, the port that the rail listens on */
    uint32_t megabits, max_message;
    uint16_t lid;
    uint8_t lmc, mtu, adapter, flags, gid_count;
    uint8_t window; /* how many messages a peer may send to this rail ahead of our ACKs */
    uint8_t bond_members;
    uint8_t drain;
    struct gid gids[PORT_MAX_GIDS];
    union ibv_gid ipoib_address; /* with rdma_cm */
};

/* Which InfiniBand subnet a rail was in at the start. Both are 0 if it was in none. */
struct subnet_id {
    uint16_t prefix_hash, sm_lid;
};

struct published_rail {
    struct rail_address address;
    struct subnet_id subnet;
    char name[32];
};

struct address {
    uint64_t nonce;   /* only those who can read the runtime's data know it */
    uint64_t domain;  /* the same for ranks that share XRC domains and have the same rails; or 0 */
    uint32_t version; /* how often the address has been published again */
    uint16_t receive_size;
    uint16_t gid_kinds; /* a bit for each kind that worked at the start; rdma_cm's are high */
    uint8_t rail_count;
    char host[64];
    struct published_rail rails[];
};

/* A path is always as its holder sees it: decoding gives the mirror image of what was encoded. */
struct path {
    uint8_t local_rail, remote_rail, lid_offset, gid_kind;
    uint8_t lane; /* which of the connections between the two rails: see connect/lanes.h */
    union ibv_gid local_gid, remote_gid;
};

/* On iWARP: a byte of our flush MR, which the peer reads to learn that its WRs have arrived. */
struct flush_address {
    uint64_t address;
    uint32_t key;
};

/* One end's half of a connection. */
struct conn_params {
    uint32_t epoch, key, qpn, psn, generation;
    uint8_t mtu, max_reads, has_alternate, is_xrc;
    struct path alternate;
    /* With XRC, `qpn` and `psn` are the shared send QP's, and there is no alternate. */
    struct {
        uint32_t srq, recv_qpn;   /* the sender's SRQ, and the receive QP that it offers */
        uint32_t remote_recv_qpn; /* that the send QP is connected to already, or 0 */
        struct path path;         /* of the send QP, if that is connected */
    } xrc;
    struct flush_address flush_mr; /* only in rdma_cm's private data */
};

enum packet_type { PACKET_PING = 1, PACKET_PONG, PACKET_REQUEST, PACKET_ACCEPT, PACKET_REFUSE };

struct packet {
    uint8_t type;
    uint64_t to_nonce, from_nonce, from_name;
    struct path path;
    struct rail_address from_rail;
    uint8_t best_path_retries; /* PING, and echoed in PONG: see path_search.c */
    uint32_t answered_epoch;   /* ACCEPT and REFUSE */
    struct conn_params params; /* REQUEST and ACCEPT */
};

enum control_type {
    CONTROL_ACK = 1,
    CONTROL_DISCONNECT,
    CONTROL_QP_STOP,
    CONTROL_QP_STOPPED,
    CONTROL_ADDRESS,
    CONTROL_RING_OFFER,
    CONTROL_RING_RECALL,
    CONTROL_RING_RETURN,
    CONTROL_APM_LOAD,
    CONTROL_APM_LOADED,
    CONTROL_PUT,
    CONTROL_GET,
    CONTROL_FETCH_ADD,
    CONTROL_COMPARE_SWAP,
    CONTROL_REPLY,
    CONTROL_XRC_STOP,
    CONTROL_ATOMIC_QP_REQUEST,
    CONTROL_ATOMIC_QP_ACCEPT,
    CONTROL_ATOMIC_QP_CHECK,
    CONTROL_ATOMIC_QP_LOST,
    CONTROL_RETIRE,
};

/* One end of the QPs for atomics. CHECK and LOST have only the epoch. */
struct atomic_qp_params {
    uint32_t epoch, qpn, psn;
    uint8_t mtu, sl, traffic_class, depth, path_count;
    struct path paths[2];
};

struct control {
    uint8_t type; /* travels as the trailer's tag */
    union {
        uint8_t wants_answer; /* DISCONNECT */
        struct {
            struct path pair;
            uint32_t epoch;
        } qp_stop;
        struct {
            uint8_t adapter;
            uint32_t qpn, remote_recv_qpn;
        } xrc_stop;
        struct {
            uint8_t rail;
            struct rail_address address;
        } address;
        struct {
            uint32_t conn, rkey, slots, slot_size;
            uint64_t address;
        } ring;
        struct {
            uint32_t conn;
            struct path current, next;
        } apm;
        struct {
            uint64_t key, address, operand, compare; /* a GET's length is its operand */
        } access;
        struct {
            uint8_t refused;
            uint64_t value;
        } reply;
        struct atomic_qp_params atomic_qp;
    };
    /* What follows the fields of a PUT or a REPLY. */
    const void *data;
    size_t data_length;
};

/* Each version has its own key, because runtimes cannot be relied on to replace a value.
 * The key ends in the version, so that clients can tell the newer of two by strverscmp. */
const char *wire_address_key(uint64_t nonce, uint32_t version, char key[WIRE_MAX_KEY]);

bool wire_rails_equal(const struct rail_address *rail, const struct rail_address *other);

/* Encoders return the length. Decoders check every field that indexes or sizes anything. */
size_t wire_encode_packet(const struct packet *packet, uint8_t bytes[WIRE_MAX_PACKET]);
bool wire_decode_packet(const void *bytes, size_t length, struct packet *packet);
/* A REQUEST or ACCEPT without what rdma_cm carries itself. Padding may follow it. */
size_t wire_encode_private_data(const struct packet *packet, uint8_t bytes[WIRE_MAX_PRIVATE_DATA]);
bool wire_decode_private_data(const void *bytes, size_t length, struct packet *packet);
/* Leaves out `data`. */
size_t wire_encode_control(const struct control *control, uint8_t bytes[WIRE_MAX_CONTROL]);
bool wire_decode_control(uint8_t type, const void *bytes, size_t length, struct control *control);
size_t wire_encode_address(const struct address *address, uint8_t bytes[WIRE_MAX_ADDRESS]);
/* The caller frees the result, which is NULL for a damaged address or another version's. */
struct address *wire_decode_address(const void *bytes, size_t length);

#endif
