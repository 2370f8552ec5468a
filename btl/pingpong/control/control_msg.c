#include "btl/pingpong/control/control_msg.h"

#include <string.h>

#include "btl/pingpong/base/text.h"

_Static_assert(sizeof(struct verdict) + 4 * 4 * MAX_FINDINGS <= STREAM_MAX_BODY, "a verdict fits");
_Static_assert(sizeof(struct host) + 16 * 4 * HOST_MAX_PORTS <= STREAM_MAX_BODY, "a host fits");

void parcel_start(struct parcel *parcel, enum parcel_type type)
{
    parcel->type = type;
    parcel->is_incoming = parcel->broken = false;
    parcel->length = parcel->position = 0;
}

void parcel_load(struct parcel *parcel, const struct stream_message *message)
{
    parcel_start(parcel, message->type);
    parcel->is_incoming = true;
    parcel->length = message->length;
    memcpy(parcel->bytes, message->body, message->length);
}

bool parcel_is_sound(const struct parcel *parcel)
{
    return !parcel->broken && parcel->position == parcel->length;
}

static void code_bytes(struct parcel *parcel, void *bytes, size_t length)
{
    size_t end = parcel->is_incoming ? parcel->length : sizeof parcel->bytes;

    parcel->broken |= length > end - parcel->position;
    if (parcel->broken) {
        if (parcel->is_incoming)
            memset(bytes, 0, length);
        return;
    }
    if (parcel->is_incoming) {
        memcpy(bytes, parcel->bytes + parcel->position, length);
    } else {
        memcpy(parcel->bytes + parcel->position, bytes, length);
        parcel->length += length;
    }
    parcel->position += length;
}

/* Returns the value written or read, which is never over `most`. */
static uint32_t code_number(struct parcel *parcel, uint32_t value, uint32_t most)
{
    value = htobe32(value);
    code_bytes(parcel, &value, sizeof value);
    value = be32toh(value);
    parcel->broken |= value > most;
    return value > most ? 0 : value;
}

static void code_wide_number(struct parcel *parcel, uint64_t *value)
{
    *value = htobe64(*value);
    code_bytes(parcel, value, sizeof *value);
    *value = be64toh(*value);
}

static void code_text(struct parcel *parcel, char *text, size_t size)
{
    size_t length = code_number(parcel, strnlen(text, size), size - 1);
    char raw[size];

    code_bytes(parcel, parcel->is_incoming ? raw : text, length);
    if (parcel->is_incoming)
        copy_escaped(text, size, raw, length);
}

void parcel_versions(struct parcel *parcel, struct versions *versions)
{
    versions->side_channel = code_number(parcel, versions->side_channel, UINT32_MAX);
    versions->wire = code_number(parcel, versions->wire, UINT32_MAX);
}

static void code_port(struct parcel *parcel, struct host_port *port)
{
    code_text(parcel, port->name, sizeof port->name);
    code_text(parcel, port->state, sizeof port->state);
    port->cause = code_number(parcel, port->cause, CAUSE_COUNT - 1);
    port->mtu = code_number(parcel, port->mtu, UINT16_MAX);
    port->pkey = code_number(parcel, port->pkey, UINT16_MAX);
    port->gid_count = code_number(parcel, port->gid_count, PORT_MAX_GIDS);
    for (struct gid *gid = port->gids; gid < port->gids + port->gid_count; gid++) {
        code_bytes(parcel, &gid->value, sizeof gid->value);
        gid->kind = code_number(parcel, gid->kind, GID_KINDS - 1);
        gid->prefix_length = code_number(parcel, gid->prefix_length, 128);
    }
}

void parcel_host(struct parcel *parcel, struct host *host)
{
    code_text(parcel, host->name, sizeof host->name);
    code_wide_number(parcel, &host->lock_limit);
    host->port_count = code_number(parcel, host->port_count, HOST_MAX_PORTS);
    /* A host without ports says why, in the place of one. */
    parcel->broken |= host->port_count == 0;
    for (unsigned i = 0; i < host->port_count; i++)
        code_port(parcel, &host->ports[i]);
}

void parcel_request(struct parcel *parcel, struct request *request)
{
    request->rails = code_number(parcel, request->rails, UINT32_MAX);
    code_wide_number(parcel, &request->size);
    request->is_soak = code_number(parcel, request->is_soak, 1);
}

void parcel_whereabouts(struct parcel *parcel, struct whereabouts *whereabouts)
{
    whereabouts->address_length =
        code_number(parcel, whereabouts->address_length, WIRE_MAX_ADDRESS);
    code_bytes(parcel, whereabouts->address, whereabouts->address_length);
    code_wide_number(parcel, &whereabouts->buffer);
    code_bytes(parcel, &whereabouts->handle, sizeof whereabouts->handle);
}

void parcel_account(struct parcel *parcel, struct account *account)
{
    account->cause = code_number(parcel, account->cause, CAUSE_COUNT - 1);
    code_text(parcel, account->text, sizeof account->text);
}

void parcel_verdict(struct parcel *parcel, struct verdict *verdict)
{
    verdict->status = code_number(parcel, verdict->status, STATUS_MISUSE);
    verdict->count = code_number(parcel, verdict->count, MAX_FINDINGS);
    for (unsigned i = 0; i < verdict->count; i++) {
        struct finding *finding = &verdict->findings[i];

        finding->cause = code_number(parcel, finding->cause, CAUSE_COUNT - 1);
        code_text(parcel, finding->step, sizeof finding->step);
        for (enum side side = 0; side < SIDE_COUNT; side++)
            code_text(parcel, finding->saw[side], SAW_SIZE);
    }
}
