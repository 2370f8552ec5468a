#include "btl/pingpong/measure/traffic.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "btl/pingpong/base/text.h"
#include "btl/transport_inline.h"
#include "common/assert.h"

bool traffic_fail(struct traffic *traffic, enum cause cause, const char *format, ...)
{
    va_list arguments;

    if (traffic->is_stopped)
        return false;
    traffic->is_stopped = true;
    traffic->fault.cause = cause;
    va_start(arguments, format);
    vsnprintf(traffic->fault.text, sizeof traffic->fault.text, format, arguments);
    va_end(arguments);
    return false;
}

static void note_progress(struct traffic *traffic)
{
    traffic->steps++;
    traffic->idle_polls = 0;
}

static void on_receive(UNUSED struct endpoint *from, uint8_t tag, void *payload, size_t length,
                       void *context)
{
    struct traffic *traffic = context;

    note_progress(traffic);
    if (tag == TAG_CHECK && length == sizeof traffic->check_request) {
        memcpy(&traffic->check_request, payload, length);
    } else if (tag < TAG_CHECK && length <= traffic->size - traffic->assembled) {
        memcpy(traffic->buffer + traffic->assembled, payload, length);
        traffic->assembled += length;
        if (tag == TAG_PART)
            return;
        traffic->last_size = traffic->assembled;
        traffic->largest_size = MAX(traffic->largest_size, traffic->assembled);
        traffic->assembled = 0;
    } else {
        traffic_fail(traffic, CAUSE_WRONG_DATA,
                     "a message with tag %u and %zu bytes, which was never asked for", tag, length);
        return;
    }
    traffic->last_tag = tag;
    traffic->messages++;
}

static size_t on_resolve(void *context, uint64_t name, uint8_t address[WIRE_MAX_ADDRESS])
{
    const struct traffic *traffic = context;

    if (name != !traffic->tool->side)
        return 0;
    memcpy(address, traffic->peer.address, traffic->peer.address_length);
    return traffic->peer.address_length;
}

static void on_failure(void *context, UNUSED struct endpoint *peer, const char *reason)
{
    char escaped[SAW_SIZE];

    copy_escaped(escaped, sizeof escaped, reason, strlen(reason));
    traffic_fail(context, CAUSE_DEVICE_ERROR, "%s", escaped);
}

/* Returns a survey of only the given rails. Which are spares is decided among them. */
static struct survey choose_rails(const struct survey *all, uint32_t rails,
                                  struct surveyed_port ports[MAX_RAILS])
{
    struct survey chosen = {.ports = ports, .memlock_limit = all->memlock_limit};

    for (unsigned i = 0; i < all->rail_count; i++)
        if (rails >> i & 1)
            ports[chosen.count++] = all->ports[i];
    if (chosen.count > 0)
        survey_assign_roles(&chosen);
    chosen.rail_count = chosen.count;
    return chosen;
}

static enum cause cause_of_shortage(const struct survey *survey, uint64_t enough)
{
    return survey->memlock_limit < enough ? CAUSE_LOCK_LIMIT : CAUSE_DEVICE_ERROR;
}

static bool open_transport(struct traffic *traffic, const struct survey *survey, bool is_soak)
{
    struct tool *tool = traffic->tool;
    struct config config = tool->options.config;

    /* A soak may reset an adapter or change an address, which hardware atomics do not survive. */
    if (is_soak && config.atomics == ATOMICS_AUTO)
        config.atomics = ATOMICS_MESSAGES;
    traffic->transport = transport_open(&(struct transport_options){
        .name = tool->side,
        .host_name = tool->hosts[tool->side].name,
        .peer_count = 1,
        .tries_other_subnets = true,
        .config = &config,
        .survey = survey,
        .base = &tool->base,
        .log = tool->log,
        .client =
            {.context = traffic, .receive = on_receive, .resolve = on_resolve, .fail = on_failure},
    });
    return traffic->transport || traffic_fail(traffic, cause_of_shortage(survey, MEMLOCK_NEEDED),
                                              "the transport cannot start; the lock limit is %s",
                                              bytes_word(survey->memlock_limit).text);
}

/* The transport silently copies memory that it cannot pin, which would spoil the figures. */
static void check_pinned(struct traffic *traffic, const struct survey *survey)
{
    unsigned wanted = 0;

    for (unsigned i = 0; i < survey->rail_count; i++) {
        const struct surveyed_port *port = &survey->ports[i];

        wanted += survey_is_first_of_device(survey, i) && port->verdict == PORT_USED &&
                  port->role == ROLE_MAIN;
    }
    if (region_mr_count(traffic->region) >= wanted)
        return;
    traffic->warning.cause = cause_of_shortage(survey, UINT64_MAX);
    text_append(traffic->warning.text, SAW_SIZE,
                "cannot pin a buffer of %s, so puts and gets are copied; the lock limit is %s",
                bytes_word(traffic->size).text, bytes_word(survey->memlock_limit).text);
}

static size_t mapped_size(const struct traffic *traffic)
{
    return align_up(traffic->size, CACHE_LINE) + TRAFFIC_WINDOW * sizeof *traffic->words;
}

static bool open_buffer(struct traffic *traffic)
{
    void *memory = mmap(NULL, mapped_size(traffic), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory != MAP_FAILED) {
        traffic->buffer = memory;
        traffic->words = (uint64_t *)(traffic->buffer + align_up(traffic->size, CACHE_LINE));
        traffic->results =
            region_open(traffic->transport, traffic->words, TRAFFIC_WINDOW * sizeof *traffic->words,
                        IBV_ACCESS_LOCAL_WRITE);
        traffic->region = region_open(traffic->transport, memory, mapped_size(traffic),
                                      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                          IBV_ACCESS_REMOTE_ATOMIC);
    }
    return (traffic->region && traffic->results) ||
           traffic_fail(traffic, CAUSE_SYSTEM_ERROR, "no memory for a buffer of %s",
                        bytes_word(traffic->size).text);
}

bool traffic_open(struct traffic *traffic, struct tool *tool, const struct open_request *request)
{
    struct surveyed_port ports[MAX_RAILS];
    struct survey survey = choose_rails(&tool->survey, request->rails, ports);

    *traffic = (struct traffic){.tool = tool, .size = request->size};
    tool->notice[0] = '\0';
    if (!survey.rail_count || ports[0].verdict != PORT_USED)
        return traffic_fail(traffic, CAUSE_BAD_PEER, "none of the ports asked for works");
    if (!open_transport(traffic, &survey, request->is_soak) || !open_buffer(traffic))
        return false;
    check_pinned(traffic, &survey);
    return true;
}

void traffic_peer_info(const struct traffic *traffic, struct peer_info *ours)
{
    ours->address_length = transport_address(traffic->transport, ours->address);
    ours->buffer = (uintptr_t)traffic->buffer;
    ours->handle = *region_handle(traffic->region);
}

bool traffic_add_peer(struct traffic *traffic, const struct peer_info *peer)
{
    ASSERT(traffic->transport && !traffic->endpoint && peer->address_length <= WIRE_MAX_ADDRESS);
    traffic->peer = *peer;
    traffic->ticked_at = async_now(&traffic->tool->base);
    traffic->endpoint = endpoint_acquire(traffic->transport, !traffic->tool->side);
    return traffic->endpoint ||
           traffic_fail(traffic, CAUSE_BAD_PEER, "the %s's address is not usable",
                        side_name(!traffic->tool->side));
}

void traffic_close(struct traffic *traffic)
{
    if (traffic->transport && traffic->tool->options.config.stats) {
        char line[2 * LOG_TEXT_SIZE];

        stats_format(traffic->transport, line, sizeof line);
        fprintf(stderr, "%s\n", line);
    }
    /*
     * transport_close also closes the regions, after the QPs through which the peer may reach them.
     */
    if (traffic->transport)
        transport_close(traffic->transport);
    if (traffic->buffer)
        munmap(traffic->buffer, mapped_size(traffic));
    traffic->region = traffic->results = NULL;
    traffic->transport = NULL;
    traffic->buffer = NULL;
}

void traffic_status_report(const struct traffic *traffic, struct status_report *status)
{
    char *text = status->text;

    *status = traffic->fault;
    if (!traffic->endpoint || status->cause == CAUSE_WRONG_DATA)
        return;
    text_append(text, SAW_SIZE, "%s", text[0] ? "; " : "");
    if (!stats_counter(traffic->transport, COUNTER_CONNECTIONS))
        text_append(text, SAW_SIZE, "no handshake was completed");
    else if (!traffic->messages)
        text_append(text, SAW_SIZE, "connected, but no message arrived");
    else
        text_append(text, SAW_SIZE, "%" PRIu64 " messages arrived, of up to %zu bytes",
                    traffic->messages, traffic->largest_size);
    if (traffic->tool->notice[0])
        text_append(text, SAW_SIZE, "; %s", traffic->tool->notice);
}

/* Shows progress within one long transfer. RDMA fragments that are replayed do not count. */
static int64_t rdma_fragments_posted(const struct traffic *traffic)
{
    const struct transport *transport = traffic->transport;

    return (int64_t)(stats_counter(transport, COUNTER_PUTS) +
                     stats_counter(transport, COUNTER_GETS) +
                     stats_counter(transport, COUNTER_COPIED) -
                     stats_counter(transport, COUNTER_REPLAYED));
}

void traffic_tick(struct traffic *traffic)
{
    const struct side_channel *channel = &traffic->tool->channel;
    uint64_t now = async_now(&traffic->tool->base);
    int64_t fragments = rdma_fragments_posted(traffic);

    /* A gap of over 2 s means that this process was not running, which is no stall of the path. */
    traffic->stalled_for += MIN(now - traffic->ticked_at, 2 * SECOND);
    traffic->longest_stall = MAX(traffic->longest_stall, traffic->stalled_for);
    if (traffic->steps || fragments > traffic->most_fragments)
        traffic->stalled_for = 0;
    traffic->most_fragments = traffic->steps ? fragments : MAX(traffic->most_fragments, fragments);
    traffic->steps = 0;
    traffic->ticked_at = now;

    if (traffic->timeout && traffic->stalled_for >= traffic->timeout)
        traffic_fail(traffic, CAUSE_DEAD_PATH, "no answer for %.0f s",
                     (double)traffic->stalled_for / SECOND);
    traffic->is_stopped |= tool_is_interrupted() || !channel->stream || channel->has_message;
    sched_yield();
}

static bool send_part(struct traffic *traffic, enum tag tag, const void *data, size_t size)
{
    struct endpoint *endpoint = traffic->endpoint;
    struct send_buffer *buffer;

    if (send_is_fast(endpoint, size)) {
        buffer = send_reserve_fast(endpoint);
        memcpy(send_buffer_data(buffer), data, size);
        send_commit_fast(endpoint, buffer, size, tag);
        return true;
    }
    while (!(buffer = send_reserve(endpoint, size)))
        if (!traffic_step(traffic))
            return false;
    memcpy(send_buffer_data(buffer), data, size);
    send_commit(endpoint, buffer, size, tag);
    note_progress(traffic);
    return true;
}

bool traffic_send(struct traffic *traffic, enum tag tag, const void *data, size_t size)
{
    const char *rest = data;

    ASSERT(traffic->endpoint);
    /* Every peer accepts WIRE_MIN_RECEIVE_SIZE, so a short message need not query the limit. */
    while (size > WIRE_MIN_RECEIVE_SIZE && size > send_payload_limit(traffic->endpoint)) {
        size_t part = send_payload_limit(traffic->endpoint);

        if (!send_part(traffic, TAG_PART, rest, part))
            return false;
        rest += part;
        size -= part;
    }
    return send_part(traffic, tag, rest, size);
}

static void on_transfer_done(struct transfer *transfer, int error)
{
    struct traffic_transfer *slot = CONTAINER_OF(transfer, struct traffic_transfer, transfer);

    slot->is_busy = false;
    slot->traffic->transfers_done++;
    note_progress(slot->traffic);
    if (error)
        traffic_fail(slot->traffic, CAUSE_DEVICE_ERROR, "a transfer failed: %s", strerror(error));
}

bool traffic_start_transfer(struct traffic *traffic, enum transfer_kind kind, size_t size)
{
    unsigned index = traffic->transfers_started % TRAFFIC_WINDOW;
    struct traffic_transfer *slot = &traffic->transfers[index];
    char *target = kind == TRANSFER_FETCH_ADD ? (char *)traffic->words : traffic->buffer;

    ASSERT(traffic->endpoint);
    ASSERT(kind == TRANSFER_FETCH_ADD ? size == sizeof *traffic->words : size <= traffic->size);
    while (slot->is_busy)
        if (!traffic_step(traffic))
            return false;
    slot->traffic = traffic;
    slot->is_busy = true;
    slot->transfer = (struct transfer){
        .kind = kind,
        .local = kind == TRANSFER_FETCH_ADD ? (char *)&traffic->words[index] : traffic->buffer,
        .region = kind == TRANSFER_FETCH_ADD ? traffic->results : traffic->region,
        .remote = traffic->peer.buffer + (target - traffic->buffer), /* the same layout */
        .length = size,
        .operand = 1,
        .handle = traffic->peer.handle,
        .done = on_transfer_done,
    };
    traffic->transfers_started++;
    return transfer_start(traffic->endpoint, &slot->transfer) ||
           traffic_fail(traffic, CAUSE_SYSTEM_ERROR, "out of memory");
}
