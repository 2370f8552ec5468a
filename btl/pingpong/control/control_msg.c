#include "btl/pingpong/control/control_msg.h"

#include <string.h>

#include "btl/pingpong/base/text.h"
#include "common/assert.h"

_Static_assert(sizeof(struct verdict) + 4 * 4 * MAX_FINDINGS <= TCP_STREAM_MAX_BODY,
               "a verdict fits");
_Static_assert(sizeof(struct host) + 16 * 4 * HOST_MAX_PORTS <= TCP_STREAM_MAX_BODY, "a host fits");

void control_msg_start(struct control_msg *msg, enum control_msg_type type)
{
    msg->type = type;
    msg->codec = codec_encoder(msg->bytes, sizeof msg->bytes);
    msg->codec.is_big_endian = true;
}

void control_msg_load(struct control_msg *msg, const struct tcp_stream_message *message)
{
    ASSERT(message->length <= sizeof msg->bytes);
    memcpy(msg->bytes, message->body, message->length);
    msg->type = message->type;
    msg->codec = codec_decoder(msg->bytes, message->length);
    msg->codec.is_big_endian = true;
}

/* A 32-bit number. Returns the value written or read, which is never over `most`. */
static uint32_t code_number(struct control_msg *msg, uint32_t value, uint32_t most)
{
    return codec_between(&msg->codec, value, sizeof value, 0, most);
}

/* A length, and then the text without its NUL. */
static void code_text(struct control_msg *msg, char *text, size_t size)
{
    bool is_decoding = codec_is_decoding(&msg->codec);
    size_t length = code_number(msg, is_decoding ? 0 : strnlen(text, size), size - 1);
    char raw[size];

    codec_bytes(&msg->codec, is_decoding ? raw : text, length);
    if (is_decoding)
        copy_escaped(text, size, raw, length);
}

/*
 * no-rdma-cm is sent as device-error, the nearest cause that an older peer knows. The reader gets
 * it back from the text that comes with the cause, by cause_refine.
 */
static enum cause code_cause(struct control_msg *msg, enum cause cause)
{
    return code_number(msg, cause == CAUSE_NO_RDMA_CM ? CAUSE_DEVICE_ERROR : cause, CAUSE_USAGE);
}

void control_msg_versions(struct control_msg *msg, struct versions *versions)
{
    versions->side_channel = code_number(msg, versions->side_channel, UINT32_MAX);
    versions->wire = code_number(msg, versions->wire, UINT32_MAX);
}

void control_msg_clients_ahead(struct control_msg *msg, uint32_t *count)
{
    CODEC_FIELD(&msg->codec, *count);
}

static void code_port(struct control_msg *msg, struct host_port *port)
{
    code_text(msg, port->name, sizeof port->name);
    code_text(msg, port->state, sizeof port->state);
    port->cause = cause_refine(code_cause(msg, port->cause), port->state);
    port->mtu = code_number(msg, port->mtu, UINT16_MAX);
    port->pkey = code_number(msg, port->pkey, UINT16_MAX);
    port->gid_count = code_number(msg, port->gid_count, PORT_MAX_GIDS);
    for (struct gid *gid = port->gids; gid < port->gids + port->gid_count; gid++) {
        codec_bytes(&msg->codec, &gid->value, sizeof gid->value);
        gid->kind = code_number(msg, gid->kind, GID_KINDS - 1);
        gid->prefix_length = code_number(msg, gid->prefix_length, 128);
    }
}

void control_msg_host(struct control_msg *msg, struct host *host)
{
    code_text(msg, host->name, sizeof host->name);
    CODEC_FIELD(&msg->codec, host->lock_limit);
    host->port_count = code_number(msg, host->port_count, HOST_MAX_PORTS);
    /* A host without ports still sends one entry, which says why it has none. */
    codec_require(&msg->codec, host->port_count > 0);
    for (unsigned i = 0; i < host->port_count; i++)
        code_port(msg, &host->ports[i]);
}

void control_msg_port_rates(struct control_msg *msg, struct host *host)
{
    for (unsigned i = 0; i < host->port_count; i++)
        CODEC_FIELD(&msg->codec, host->ports[i].megabits);
}

void control_msg_open_request(struct control_msg *msg, struct open_request *request)
{
    request->rails = code_number(msg, request->rails, UINT32_MAX);
    CODEC_FIELD(&msg->codec, request->size);
    request->is_soak = code_number(msg, request->is_soak, 1);
}

void control_msg_peer_info(struct control_msg *msg, struct peer_info *peer_info)
{
    peer_info->address_length = code_number(msg, peer_info->address_length, WIRE_MAX_ADDRESS);
    codec_bytes(&msg->codec, peer_info->address, peer_info->address_length);
    CODEC_FIELD(&msg->codec, peer_info->buffer);
    codec_bytes(&msg->codec, &peer_info->handle, sizeof peer_info->handle);
}

void control_msg_status_report(struct control_msg *msg, struct status_report *status)
{
    status->cause = code_cause(msg, status->cause);
    code_text(msg, status->text, sizeof status->text);
    status->cause = cause_refine(status->cause, status->text);
}

void control_msg_verdict(struct control_msg *msg, struct verdict *verdict)
{
    verdict->status = code_number(msg, verdict->status, STATUS_MISUSE);
    verdict->count = code_number(msg, verdict->count, MAX_FINDINGS);
    for (unsigned i = 0; i < verdict->count; i++) {
        struct finding *finding = &verdict->findings[i];

        finding->cause = code_cause(msg, finding->cause);
        code_text(msg, finding->step, sizeof finding->step);
        for (enum side side = 0; side < SIDE_COUNT; side++) {
            code_text(msg, finding->saw[side], SAW_SIZE);
            finding->cause = cause_refine(finding->cause, finding->saw[side]);
        }
    }
}
