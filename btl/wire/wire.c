/* Each layout is written once, as a function that either encodes or decodes. */
#include "btl/wire/wire.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIRE_MAGIC = 0x62727662, LARGEST_24_BITS = 0xffffff };

struct codec {
    const uint8_t *input; /* NULL when encoding */
    uint8_t *output;
    size_t at, size;
    bool failed;
};

static void require(struct codec *codec, bool condition)
{
    codec->failed |= !condition;
}

static void code_bytes(struct codec *codec, void *field, size_t size)
{
    require(codec, size <= codec->size - codec->at);
    if (codec->failed)
        return;
    if (codec->output)
        memcpy(codec->output + codec->at, field, size);
    else if (codec->input)
        memcpy(field, codec->input + codec->at, size);
    codec->at += size;
}

static uint64_t code_number(struct codec *codec, uint64_t value, size_t size)
{
    __le64 little = htole64(codec->input ? 0 : value);

    code_bytes(codec, &little, size);
    return le64toh(little);
}

#define CODE(codec, field) ((field) = code_number((codec), (field), sizeof(field)))

/* Out of range, it reads as `least`, so that what follows stays within bounds. */
static void code_between(struct codec *codec, uint8_t *field, uint8_t least, uint8_t most)
{
    CODE(codec, *field);
    require(codec, *field >= least && *field <= most);
    if (codec->failed)
        *field = least;
}

/* Names end up in messages, so they hold only what prints. */
static void code_name(struct codec *codec, char *name, size_t size)
{
    uint8_t length = strnlen(name, size - 1);

    code_between(codec, &length, 0, size - 1);
    code_bytes(codec, name, length);
    name[length] = '\0';
    for (uint8_t i = 0; i < length; i++)
        if (!isprint((unsigned char)name[i]) || name[i] == '%')
            name[i] = '?';
}

static void code_version(struct codec *codec)
{
    require(codec, code_number(codec, WIRE_MAGIC, 4) == WIRE_MAGIC);
    require(codec, code_number(codec, WIRE_VERSION, 1) == WIRE_VERSION);
}

static void code_rail(struct codec *codec, struct rail_address *rail)
{
    CODE(codec, rail->version);
    CODE(codec, rail->qpn);
    CODE(codec, rail->megabits);
    CODE(codec, rail->max_message);
    CODE(codec, rail->lid);
    require(codec, rail->qpn <= LARGEST_24_BITS && rail->megabits > 0 && rail->max_message > 0);
    code_between(codec, &rail->lmc, 0, 7);
    code_between(codec, &rail->mtu, IBV_MTU_256, IBV_MTU_4096);
    code_between(codec, &rail->adapter, 0, MAX_RAILS - 1);
    CODE(codec, rail->flags);
    code_between(codec, &rail->gid_count, 0, PORT_MAX_GIDS);
    for (unsigned i = 0; i < rail->gid_count; i++) {
        code_bytes(codec, &rail->gids[i].value, sizeof(union ibv_gid));
        code_between(codec, &rail->gids[i].kind, 0, GID_KINDS - 1);
        code_between(codec, &rail->gids[i].prefix_length, 0, 128);
    }
    if (rail->flags & RAIL_RDMACM)
        code_bytes(codec, &rail->ipoib_address, sizeof(union ibv_gid));
}

static void code_rail_pair(struct codec *codec, struct path *path)
{
    code_between(codec, codec->input ? &path->remote_rail : &path->local_rail, 0, MAX_RAILS - 1);
    code_between(codec, codec->input ? &path->local_rail : &path->remote_rail, 0, MAX_RAILS - 1);
}

static void code_path(struct codec *codec, struct path *path)
{
    bool mirror = codec->input;

    code_rail_pair(codec, path);
    code_between(codec, &path->lid_offset, 0, WIRE_MAX_LID_OFFSET);
    code_between(codec, &path->gid_kind, 0, GID_KINDS - 1);
    code_bytes(codec, mirror ? &path->remote_gid : &path->local_gid, sizeof(union ibv_gid));
    code_bytes(codec, mirror ? &path->local_gid : &path->remote_gid, sizeof(union ibv_gid));
}

static void code_conn_params(struct codec *codec, struct conn_params *params)
{
    CODE(codec, params->epoch);
    CODE(codec, params->key);
    CODE(codec, params->qpn);
    CODE(codec, params->psn);
    CODE(codec, params->generation);
    require(codec, params->epoch > 0 && (params->qpn | params->psn) <= LARGEST_24_BITS);
    code_between(codec, &params->mtu, IBV_MTU_256, IBV_MTU_4096);
    CODE(codec, params->max_reads);
    code_between(codec, &params->has_alternate, 0, 1);
    if (params->has_alternate)
        code_path(codec, &params->alternate);
    code_between(codec, &params->is_xrc, 0, !params->has_alternate);
    if (!params->is_xrc)
        return;
    CODE(codec, params->xrc.srq);
    CODE(codec, params->xrc.recv_qp);
    CODE(codec, params->xrc.remote_recv_qpn);
    require(codec, (params->xrc.srq | params->xrc.recv_qp | params->xrc.remote_recv_qpn) <=
                       LARGEST_24_BITS);
    code_path(codec, &params->xrc.path);
}

static void code_heading(struct codec *codec, struct packet *packet)
{
    code_version(codec);
    code_between(codec, &packet->type, PACKET_PING, PACKET_REFUSE);
    CODE(codec, packet->to_nonce);
    CODE(codec, packet->from_nonce);
    CODE(codec, packet->from_name);
}

static void code_private_data(struct codec *codec, struct packet *packet)
{
    struct conn_params *params = &packet->params;

    code_heading(codec, packet);
    code_rail_pair(codec, &packet->path);
    CODE(codec, packet->answered_epoch);
    CODE(codec, params->epoch);
    CODE(codec, params->key);
    CODE(codec, params->generation);
    require(codec, params->epoch > 0);
    code_between(codec, &params->mtu, IBV_MTU_256, IBV_MTU_4096);
    CODE(codec, params->max_reads);

    uint8_t has_flush_mr = params->flush_mr.address != 0;
    code_between(codec, &has_flush_mr, 0, 1);
    if (has_flush_mr) {
        CODE(codec, params->flush_mr.address);
        CODE(codec, params->flush_mr.key);
        require(codec, params->flush_mr.address != 0);
    }
}

static void code_packet(struct codec *codec, struct packet *packet)
{
    code_heading(codec, packet);
    code_path(codec, &packet->path);
    code_rail(codec, &packet->from_rail);
    if (packet->type == PACKET_PING || packet->type == PACKET_PONG)
        CODE(codec, packet->best_path_retries);
    if (packet->type == PACKET_ACCEPT || packet->type == PACKET_REFUSE)
        CODE(codec, packet->answered_epoch);
    if (packet->type == PACKET_REQUEST || packet->type == PACKET_ACCEPT)
        code_conn_params(codec, &packet->params);
}

static void code_control(struct codec *codec, struct control *control)
{
    switch (control->type) {
    case CONTROL_ACK:
    case CONTROL_QP_STOPPED:
        break;
    case CONTROL_DISCONNECT:
        code_between(codec, &control->wants_answer, 0, 1);
        break;
    case CONTROL_QP_STOP:
        code_path(codec, &control->qp_stop.pair);
        CODE(codec, control->qp_stop.epoch);
        break;
    case CONTROL_XRC_STOP:
        code_between(codec, &control->send_qp.adapter, 0, MAX_RAILS - 1);
        CODE(codec, control->send_qp.qpn);
        CODE(codec, control->send_qp.remote_recv_qpn);
        break;
    case CONTROL_ADDRESS:
        code_between(codec, &control->address.rail, 0, MAX_RAILS - 1);
        code_rail(codec, &control->address.address);
        break;
    case CONTROL_RING_OFFER:
        CODE(codec, control->ring.address);
        CODE(codec, control->ring.rkey);
        CODE(codec, control->ring.slots);
        CODE(codec, control->ring.slot_size);
        /* fall through */
    case CONTROL_RING_RECALL:
    case CONTROL_RING_RETURN:
        CODE(codec, control->ring.conn);
        break;
    case CONTROL_APM_LOAD:
    case CONTROL_APM_LOADED:
        CODE(codec, control->alternate.conn);
        code_path(codec, &control->alternate.current);
        code_path(codec, &control->alternate.next);
        break;
    case CONTROL_PUT:
    case CONTROL_GET:
    case CONTROL_FETCH_ADD:
    case CONTROL_COMPARE_SWAP:
        CODE(codec, control->access.key);
        CODE(codec, control->access.address);
        CODE(codec, control->access.operand);
        CODE(codec, control->access.compare);
        break;
    case CONTROL_REPLY:
        CODE(codec, control->reply.value);
        code_between(codec, &control->reply.refused, 0, 1);
        break;
    default:
        codec->failed = true;
    }
}

static void code_address(struct codec *codec, struct address *address)
{
    code_version(codec);
    CODE(codec, address->nonce);
    CODE(codec, address->domain);
    CODE(codec, address->version);
    CODE(codec, address->window);
    CODE(codec, address->receive_size);
    require(codec, address->window > 0 && address->window <= WIRE_MAX_WINDOW &&
                       address->receive_size >= WIRE_MIN_RECEIVE_SIZE &&
                       address->receive_size % WIRE_ALIGNMENT == 0);
    CODE(codec, address->gid_kinds);
    code_name(codec, address->host, sizeof address->host);
    code_between(codec, &address->rail_count, 1, MAX_RAILS);
    for (unsigned i = 0; i < address->rail_count; i++) {
        code_name(codec, address->rails[i].name, sizeof address->rails[i].name);
        code_rail(codec, &address->rails[i].address);
    }
}

const char *wire_address_key(uint64_t nonce, uint32_t version, char key[WIRE_MAX_KEY])
{
    snprintf(key, WIRE_MAX_KEY, "btl.verbs.%016" PRIx64 ".%" PRIu32, nonce, version);
    return key;
}

static size_t encode_rail(struct rail_address rail, uint8_t bytes[WIRE_MAX_CONTROL])
{
    struct codec codec = {.output = bytes, .size = WIRE_MAX_CONTROL};

    code_rail(&codec, &rail);
    return codec.at;
}

bool wire_rails_equal(const struct rail_address *rail, const struct rail_address *other)
{
    uint8_t bytes[WIRE_MAX_CONTROL], other_bytes[WIRE_MAX_CONTROL];
    size_t length = encode_rail(*rail, bytes);

    return length == encode_rail(*other, other_bytes) && memcmp(bytes, other_bytes, length) == 0;
}

size_t wire_encode_packet(const struct packet *packet, uint8_t bytes[WIRE_MAX_PACKET])
{
    struct codec codec = {.output = bytes, .size = WIRE_MAX_PACKET};
    struct packet copy = *packet;

    code_packet(&codec, &copy);
    return codec.at;
}

bool wire_decode_packet(const void *bytes, size_t length, struct packet *packet)
{
    struct codec codec = {.input = bytes, .size = length};

    memset(packet, 0, sizeof *packet);
    code_packet(&codec, packet);
    return !codec.failed && codec.at == length;
}

size_t wire_encode_private_data(const struct packet *packet, uint8_t bytes[WIRE_MAX_PRIVATE_DATA])
{
    struct codec codec = {.output = bytes, .size = WIRE_MAX_PRIVATE_DATA};
    struct packet copy = *packet;

    code_private_data(&codec, &copy);
    return codec.at;
}

bool wire_decode_private_data(const void *bytes, size_t length, struct packet *packet)
{
    struct codec codec = {.input = bytes, .size = length};

    memset(packet, 0, sizeof *packet);
    code_private_data(&codec, packet);
    return !codec.failed;
}

size_t wire_encode_control(const struct control *control, uint8_t bytes[WIRE_MAX_CONTROL])
{
    struct codec codec = {.output = bytes, .size = WIRE_MAX_CONTROL};
    struct control copy = *control;

    code_control(&codec, &copy);
    return codec.at;
}

bool wire_decode_control(uint8_t type, const void *bytes, size_t length, struct control *control)
{
    struct codec codec = {.input = bytes, .size = length};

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
    struct codec codec = {.output = bytes, .size = WIRE_MAX_ADDRESS};
    union largest_address copy;

    memcpy(&copy, address, size_of_address(address));
    code_address(&codec, &copy.address);
    return codec.at;
}

struct address *wire_decode_address(const void *bytes, size_t length)
{
    struct codec codec = {.input = bytes, .size = length};
    union largest_address decoded = {.room = {0}};

    if (!bytes)
        return NULL;
    code_address(&codec, &decoded.address);
    if (codec.failed || codec.at != length)
        return NULL;

    size_t size = size_of_address(&decoded.address);
    struct address *address = malloc(size);
    return address ? memcpy(address, &decoded, size) : NULL;
}
