#include "btl/pingpong/control/control_msg.h"

#include <string.h>

#include "btl/pingpong/base/text.h"

_Static_assert(sizeof(struct verdict) + 4 * 4 * MAX_FINDINGS <= TCP_STREAM_MAX_BODY,
               "a verdict fits");
_Static_assert(sizeof(struct host) + 16 * 4 * HOST_MAX_PORTS <= TCP_STREAM_MAX_BODY, "a host fits");

void control_msg_start(struct control_msg *msg, enum control_msg_type type)
{
    msg->type = type;
    msg->is_incoming = msg->broken = false;
    msg->length = msg->position = 0;
}

void control_msg_load(struct control_msg *msg, const struct tcp_stream_message *message)
{
    control_msg_start(msg, message->type);
    msg->is_incoming = true;
    msg->length = message->length;
    memcpy(msg->bytes, message->body, message->length);
}

bool control_msg_is_sound(const struct control_msg *msg)
{
    return !msg->broken && msg->position == msg->length;
}

static void code_bytes(struct control_msg *msg, void *bytes, size_t length)
{
    size_t end = msg->is_incoming ? msg->length : sizeof msg->bytes;

    msg->broken |= length > end - msg->position;
    if (msg->broken) {
        if (msg->is_incoming)
            memset(bytes, 0, length);
        return;
    }
    if (msg->is_incoming) {
        memcpy(bytes, msg->bytes + msg->position, length);
    } else {
        memcpy(msg->bytes + msg->position, bytes, length);
        msg->length += length;
    }
    msg->position += length;
}

/* Returns the value written or read, which is never over `most`. */
static uint32_t code_number(struct control_msg *msg, uint32_t value, uint32_t most)
{
    value = htobe32(value);
    code_bytes(msg, &value, sizeof value);
    value = be32toh(value);
    msg->broken |= value > most;
    return value > most ? 0 : value;
}

static void code_wide_number(struct control_msg *msg, uint64_t *value)
{
    *value = htobe64(*value);
    code_bytes(msg, value, sizeof *value);
    *value = be64toh(*value);
}

static void code_text(struct control_msg *msg, char *text, size_t size)
{
    size_t length = code_number(msg, strnlen(text, size), size - 1);
    char raw[size];

    code_bytes(msg, msg->is_incoming ? raw : text, length);
    if (msg->is_incoming)
        copy_escaped(text, size, raw, length);
}

void control_msg_versions(struct control_msg *msg, struct versions *versions)
{
    versions->side_channel = code_number(msg, versions->side_channel, UINT32_MAX);
    versions->wire = code_number(msg, versions->wire, UINT32_MAX);
}

static void code_port(struct control_msg *msg, struct host_port *port)
{
    code_text(msg, port->name, sizeof port->name);
    code_text(msg, port->state, sizeof port->state);
    port->cause = code_number(msg, port->cause, CAUSE_COUNT - 1);
    port->mtu = code_number(msg, port->mtu, UINT16_MAX);
    port->pkey = code_number(msg, port->pkey, UINT16_MAX);
    port->gid_count = code_number(msg, port->gid_count, PORT_MAX_GIDS);
    for (struct gid *gid = port->gids; gid < port->gids + port->gid_count; gid++) {
        code_bytes(msg, &gid->value, sizeof gid->value);
        gid->kind = code_number(msg, gid->kind, GID_KINDS - 1);
        gid->prefix_length = code_number(msg, gid->prefix_length, 128);
    }
}

void control_msg_host(struct control_msg *msg, struct host *host)
{
    code_text(msg, host->name, sizeof host->name);
    code_wide_number(msg, &host->lock_limit);
    host->port_count = code_number(msg, host->port_count, HOST_MAX_PORTS);
    /* A host without ports says why, in the place of one. */
    msg->broken |= host->port_count == 0;
    for (unsigned i = 0; i < host->port_count; i++)
        code_port(msg, &host->ports[i]);
}

void control_msg_open_request(struct control_msg *msg, struct open_request *request)
{
    request->rails = code_number(msg, request->rails, UINT32_MAX);
    code_wide_number(msg, &request->size);
    request->is_soak = code_number(msg, request->is_soak, 1);
}

void control_msg_peer_info(struct control_msg *msg, struct peer_info *peer_info)
{
    peer_info->address_length = code_number(msg, peer_info->address_length, WIRE_MAX_ADDRESS);
    code_bytes(msg, peer_info->address, peer_info->address_length);
    code_wide_number(msg, &peer_info->buffer);
    code_bytes(msg, &peer_info->handle, sizeof peer_info->handle);
}

void control_msg_status_report(struct control_msg *msg, struct status_report *status)
{
    status->cause = code_number(msg, status->cause, CAUSE_COUNT - 1);
    code_text(msg, status->text, sizeof status->text);
}

void control_msg_verdict(struct control_msg *msg, struct verdict *verdict)
{
    verdict->status = code_number(msg, verdict->status, STATUS_MISUSE);
    verdict->count = code_number(msg, verdict->count, MAX_FINDINGS);
    for (unsigned i = 0; i < verdict->count; i++) {
        struct finding *finding = &verdict->findings[i];

        finding->cause = code_number(msg, finding->cause, CAUSE_COUNT - 1);
        code_text(msg, finding->step, sizeof finding->step);
        for (enum side side = 0; side < SIDE_COUNT; side++)
            code_text(msg, finding->saw[side], SAW_SIZE);
    }
}
