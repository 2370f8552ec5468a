/* Each layout is written once, as a function that either encodes or decodes. */
#include "btl/wire/wire.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/assert.h"
#include "common/codec.h"

enum { WIRE_MAGIC = 0x62727662, LARGEST_24_BITS = 0xffffff };

/* Names end up in messages, so they hold only what prints. */
static void code_name(struct codec *codec, char *name, size_t size)
{
    uint8_t length = strnlen(name, size - 1);

    CODEC_FIELD_BETWEEN(codec, length, 0, size - 1);
    codec_bytes(codec, name, length);
    name[length] = '\0';
    for (uint8_t i = 0; i < length; i++)
        if (!isprint((unsigned char)name[i]) || name[i] == '%')
            name[i] = '?';
}

static void code_version(struct codec *codec)
{
    codec_require(codec, codec_number(codec, WIRE_MAGIC, 4) == WIRE_MAGIC);
    codec_require(codec, codec_number(codec, WIRE_VERSION, 1) == WIRE_VERSION);
}

static void code_lmc_and_drain(struct codec *codec, struct rail_address *rail)
{
    enum { LMC_VALUES = 8 };
    uint8_t both = rail->drain * LMC_VALUES + rail->lmc;

    CODEC_FIELD_BETWEEN(codec, both, 0, (DRAIN_FORCED + 1) * LMC_VALUES - 1);
    rail->lmc = both % LMC_VALUES;
    rail->drain = both / LMC_VALUES;
}

static void code_rail(struct codec *codec, struct rail_address *rail)
{
    CODEC_FIELD(codec, rail->version);
    CODEC_FIELD(codec, rail->qpn);
    CODEC_FIELD(codec, rail->megabits);
    CODEC_FIELD(codec, rail->max_message);
    CODEC_FIELD(codec, rail->lid);
    codec_require(codec,
                  rail->qpn <= LARGEST_24_BITS && rail->megabits > 0 && rail->max_message > 0);
    code_lmc_and_drain(codec, rail);
    CODEC_FIELD_BETWEEN(codec, rail->mtu, IBV_MTU_256, IBV_MTU_4096);
    CODEC_FIELD_BETWEEN(codec, rail->adapter, 0, MAX_RAILS - 1);
    CODEC_FIELD(codec, rail->flags);
    CODEC_FIELD_BETWEEN(codec, rail->window, 1, UINT8_MAX);
    CODEC_FIELD_BETWEEN(codec, rail->bond_members, 0, MAX_STRIPE_QPS);
    CODEC_FIELD_BETWEEN(codec, rail->gid_count, 0, PORT_MAX_GIDS);
    for (unsigned i = 0; i < rail->gid_count; i++) {
        codec_bytes(codec, &rail->gids[i].value, sizeof(union ibv_gid));
        CODEC_FIELD_BETWEEN(codec, rail->gids[i].kind, 0, GID_KINDS - 1);
        CODEC_FIELD_BETWEEN(codec, rail->gids[i].prefix_length, 0, 128);
    }
    if (rail->flags & RAIL_RDMACM)
        codec_bytes(codec, &rail->ipoib_address, sizeof(union ibv_gid));
}

static void code_rail_pair(struct codec *codec, struct path *path)
{
    bool mirror = codec_is_decoding(codec);
    uint8_t *senders = mirror ? &path->remote_rail : &path->local_rail;
    uint8_t *receivers = mirror ? &path->local_rail : &path->remote_rail;

    CODEC_FIELD_BETWEEN(codec, *senders, 0, MAX_RAILS - 1);
    CODEC_FIELD_BETWEEN(codec, *receivers, 0, MAX_RAILS - 1);
    CODEC_FIELD_BETWEEN(codec, path->lane, 0, MAX_STRIPE_QPS);
}

static void code_path(struct codec *codec, struct path *path)
{
    bool mirror = codec_is_decoding(codec);

    code_rail_pair(codec, path);
    CODEC_FIELD_BETWEEN(codec, path->lid_offset, 0, WIRE_MAX_LID_OFFSET);
    CODEC_FIELD_BETWEEN(codec, path->gid_kind, 0, GID_KINDS - 1);
    codec_bytes(codec, mirror ? &path->remote_gid : &path->local_gid, sizeof(union ibv_gid));
    codec_bytes(codec, mirror ? &path->local_gid : &path->remote_gid, sizeof(union ibv_gid));
}

static void code_conn_params(struct codec *codec, struct conn_params *params)
{
    CODEC_FIELD(codec, params->epoch);
    CODEC_FIELD(codec, params->key);
    CODEC_FIELD(codec, params->qpn);
    CODEC_FIELD(codec, params->psn);
    CODEC_FIELD(codec, params->generation);
    codec_require(codec, params->epoch > 0 && (params->qpn | params->psn) <= LARGEST_24_BITS);
    CODEC_FIELD_BETWEEN(codec, params->mtu, IBV_MTU_256, IBV_MTU_4096);
    CODEC_FIELD(codec, params->max_reads);
    CODEC_FIELD_BETWEEN(codec, params->has_alternate, 0, 1);
    if (params->has_alternate)
        code_path(codec, &params->alternate);
    CODEC_FIELD_BETWEEN(codec, params->is_xrc, 0, !params->has_alternate);
    if (!params->is_xrc)
        return;
    CODEC_FIELD(codec, params->xrc.srq);
    CODEC_FIELD(codec, params->xrc.recv_qpn);
    CODEC_FIELD(codec, params->xrc.remote_recv_qpn);
    codec_require(codec, (params->xrc.srq | params->xrc.recv_qpn | params->xrc.remote_recv_qpn) <=
                             LARGEST_24_BITS);
    code_path(codec, &params->xrc.path);
}

static void code_heading(struct codec *codec, struct packet *packet)
{
    code_version(codec);
    CODEC_FIELD_BETWEEN(codec, packet->type, PACKET_PING, PACKET_REFUSE);
    CODEC_FIELD(codec, packet->to_nonce);
    CODEC_FIELD(codec, packet->from_nonce);
    CODEC_FIELD(codec, packet->from_name);
}

static void code_private_data(struct codec *codec, struct packet *packet)
{
    struct conn_params *params = &packet->params;

    code_heading(codec, packet);
    code_rail_pair(codec, &packet->path);
    CODEC_FIELD(codec, packet->answered_epoch);
    CODEC_FIELD(codec, params->epoch);
    CODEC_FIELD(codec, params->key);
    CODEC_FIELD(codec, params->generation);
    codec_require(codec, params->epoch > 0);
    CODEC_FIELD_BETWEEN(codec, params->mtu, IBV_MTU_256, IBV_MTU_4096);
    CODEC_FIELD(codec, params->max_reads);

    uint8_t has_flush_mr = params->flush_mr.address != 0;
    CODEC_FIELD_BETWEEN(codec, has_flush_mr, 0, 1);
    if (has_flush_mr) {
        CODEC_FIELD(codec, params->flush_mr.address);
        CODEC_FIELD(codec, params->flush_mr.key);
        codec_require(codec, params->flush_mr.address != 0);
    }
}

static void code_packet(struct codec *codec, struct packet *packet)
{
    code_heading(codec, packet);
    code_path(codec, &packet->path);
    code_rail(codec, &packet->from_rail);
    if (packet->type == PACKET_PING || packet->type == PACKET_PONG)
        CODEC_FIELD(codec, packet->best_path_retries);
    if (packet->type == PACKET_ACCEPT || packet->type == PACKET_REFUSE)
        CODEC_FIELD(codec, packet->answered_epoch);
    if (packet->type == PACKET_REQUEST || packet->type == PACKET_ACCEPT)
        code_conn_params(codec, &packet->params);
}

static void code_atomic_qp(struct codec *codec, struct atomic_qp_params *params)
{
    CODEC_FIELD(codec, params->epoch);
    CODEC_FIELD_BETWEEN(codec, params->qpn, 0, LARGEST_24_BITS);
    CODEC_FIELD_BETWEEN(codec, params->psn, 0, LARGEST_24_BITS);
    CODEC_FIELD_BETWEEN(codec, params->mtu, IBV_MTU_256, IBV_MTU_4096);
    CODEC_FIELD_BETWEEN(codec, params->sl, 0, 15);
    CODEC_FIELD(codec, params->traffic_class);
    CODEC_FIELD_BETWEEN(codec, params->depth, 1, UINT8_MAX);
    CODEC_FIELD_BETWEEN(codec, params->path_count, 1, ARRAY_LENGTH(params->paths));
    for (unsigned i = 0; i < params->path_count; i++)
        code_path(codec, &params->paths[i]);
}

static void code_control(struct codec *codec, struct control *control)
{
    switch (control->type) {
    case CONTROL_ACK:
    case CONTROL_QP_STOPPED:
    case CONTROL_RETIRE:
        break;
    case CONTROL_DISCONNECT:
        CODEC_FIELD_BETWEEN(codec, control->wants_answer, 0, 1);
        break;
    case CONTROL_QP_STOP:
        code_path(codec, &control->qp_stop.pair);
        CODEC_FIELD(codec, control->qp_stop.epoch);
        break;
    case CONTROL_XRC_STOP:
        CODEC_FIELD_BETWEEN(codec, control->xrc_stop.adapter, 0, MAX_RAILS - 1);
        CODEC_FIELD(codec, control->xrc_stop.qpn);
        CODEC_FIELD(codec, control->xrc_stop.remote_recv_qpn);
        break;
    case CONTROL_ADDRESS:
        CODEC_FIELD_BETWEEN(codec, control->address.rail, 0, MAX_RAILS - 1);
        code_rail(codec, &control->address.address);
        break;
    case CONTROL_RING_OFFER:
        CODEC_FIELD(codec, control->ring.address);
        CODEC_FIELD(codec, control->ring.rkey);
        CODEC_FIELD(codec, control->ring.slots);
        CODEC_FIELD(codec, control->ring.slot_size);
        /* fall through */
    case CONTROL_RING_RECALL:
    case CONTROL_RING_RETURN:
        CODEC_FIELD(codec, control->ring.conn);
        break;
    case CONTROL_APM_LOAD:
    case CONTROL_APM_LOADED:
        CODEC_FIELD(codec, control->apm.conn);
        code_path(codec, &control->apm.current);
        code_path(codec, &control->apm.next);
        break;
    case CONTROL_PUT:
    case CONTROL_GET:
    case CONTROL_FETCH_ADD:
    case CONTROL_COMPARE_SWAP:
        CODEC_FIELD(codec, control->access.key);
        CODEC_FIELD(codec, control->access.address);
        CODEC_FIELD(codec, control->access.operand);
        CODEC_FIELD(codec, control->access.compare);
        break;
    case CONTROL_REPLY:
        CODEC_FIELD(codec, control->reply.value);
        CODEC_FIELD_BETWEEN(codec, control->reply.refused, 0, 1);
        break;
    case CONTROL_ATOMIC_QP_REQUEST:
    case CONTROL_ATOMIC_QP_ACCEPT:
        code_atomic_qp(codec, &control->atomic_qp);
        break;
    case CONTROL_ATOMIC_QP_CHECK:
    case CONTROL_ATOMIC_QP_LOST:
        CODEC_FIELD(codec, control->atomic_qp.epoch);
        break;
    default:
        codec->failed = true;
    }
}

static void code_address(struct codec *codec, struct address *address)
{
    code_version(codec);
    CODEC_FIELD(codec, address->nonce);
    CODEC_FIELD(codec, address->domain);
    CODEC_FIELD(codec, address->version);
    CODEC_FIELD(codec, address->receive_size);
    codec_require(codec, address->receive_size >= WIRE_MIN_RECEIVE_SIZE &&
                             address->receive_size % WIRE_ALIGNMENT == 0);
    CODEC_FIELD(codec, address->gid_kinds);
    code_name(codec, address->host, sizeof address->host);
    CODEC_FIELD_BETWEEN(codec, address->rail_count, 1, MAX_RAILS);
    for (unsigned i = 0; i < address->rail_count; i++) {
        code_name(codec, address->rails[i].name, sizeof address->rails[i].name);
        CODEC_FIELD(codec, address->rails[i].subnet.prefix_hash);
        CODEC_FIELD(codec, address->rails[i].subnet.sm_lid);
        code_rail(codec, &address->rails[i].address);
    }
}

/* A layout that outgrows its WIRE_MAX_* constant must not be cut off in silence. */
static size_t encoded_length(const struct codec *codec)
{
    ASSERT(!codec->failed);
    return codec->at;
}

const char *wire_address_key(uint64_t nonce, uint32_t version, char key[WIRE_MAX_KEY])
{
    snprintf(key, WIRE_MAX_KEY, "btl.verbs.%016" PRIx64 ".%" PRIu32, nonce, version);
    return key;
}

static size_t encode_rail(struct rail_address rail, uint8_t bytes[WIRE_MAX_CONTROL])
{
    struct codec codec = codec_encoder(bytes, WIRE_MAX_CONTROL);

    code_rail(&codec, &rail);
    return encoded_length(&codec);
}

bool wire_rails_equal(const struct rail_address *rail, const struct rail_address *other)
{
    uint8_t bytes[WIRE_MAX_CONTROL], other_bytes[WIRE_MAX_CONTROL];
    size_t length = encode_rail(*rail, bytes);

    return length == encode_rail(*other, other_bytes) && memcmp(bytes, other_bytes, length) == 0;
}

size_t wire_encode_packet(const struct packet *packet, uint8_t bytes[WIRE_MAX_PACKET])
{
    struct codec codec = codec_encoder(bytes, WIRE_MAX_PACKET);
    struct packet copy = *packet;

    code_packet(&codec, &copy);
    return encoded_length(&codec);
}

bool wire_decode_packet(const void *bytes, size_t length, struct packet *packet)
{
    struct codec codec = codec_decoder(bytes, length);

    memset(packet, 0, sizeof *packet);
    code_packet(&codec, packet);
    return codec_is_complete(&codec);
}

size_t wire_encode_private_data(const struct packet *packet, uint8_t bytes[WIRE_MAX_PRIVATE_DATA])
{
    struct codec codec = codec_encoder(bytes, WIRE_MAX_PRIVATE_DATA);
    struct packet copy = *packet;

    code_private_data(&codec, &copy);
    return encoded_length(&codec);
}

bool wire_decode_private_data(const void *bytes, size_t length, struct packet *packet)
{
    struct codec codec = codec_decoder(bytes, length);

    memset(packet, 0, sizeof *packet);
    code_private_data(&codec, packet);
    return !codec.failed;
}

size_t wire_encode_control(const struct control *control, uint8_t bytes[WIRE_MAX_CONTROL])
{
    struct codec codec = codec_encoder(bytes, WIRE_MAX_CONTROL);
    struct control copy = *control;

    code_control(&codec, &copy);
    return encoded_length(&codec);
}

bool wire_decode_control(uint8_t type, const void *bytes, size_t length, struct control *control)
{
    struct codec codec = codec_decoder(bytes, length);

    memset(control, 0, sizeof *control);
    control->type = type;
    code_control(&codec, control);
    control->data = codec.input + codec.at;
    control->data_length = length - codec.at;
    return !codec.failed && (codec.at == length || type == CONTROL_PUT || type == CONTROL_REPLY);
}

union largest_address {
    struct address address;
    char room[sizeof(struct address) + MAX_RAILS * sizeof(struct published_rail)];
};

static size_t size_of_address(const struct address *address)
{
    return sizeof *address + address->rail_count * sizeof *address->rails;
}

size_t wire_encode_address(const struct address *address, uint8_t bytes[WIRE_MAX_ADDRESS])
{
    struct codec codec = codec_encoder(bytes, WIRE_MAX_ADDRESS);
    union largest_address copy;

    memcpy(&copy, address, size_of_address(address));
    code_address(&codec, &copy.address);
    return encoded_length(&codec);
}

struct address *wire_decode_address(const void *bytes, size_t length)
{
    struct codec codec = codec_decoder(bytes, length);
    union largest_address decoded = {.room = {0}};

    if (!bytes)
        return NULL;
    code_address(&codec, &decoded.address);
    if (!codec_is_complete(&codec))
        return NULL;

    size_t size = size_of_address(&decoded.address);
    struct address *address = malloc(size);
    return address ? memcpy(address, &decoded, size) : NULL;
}
