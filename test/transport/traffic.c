#include "test/transport/traffic.h"

#include <stdlib.h>
#include <string.h>

static uint64_t pattern_word(uint64_t pattern, size_t at)
{
    return (pattern + 1) * UINT64_C(0x9e3779b97f4a7c15) + at * UINT64_C(0xd1b54a32d192ed03);
}

void fill_pattern(void *data, size_t length, uint64_t pattern)
{
    size_t at = 0;
    uint64_t word;

    for (; word = pattern_word(pattern, at), at + sizeof word <= length; at += sizeof word)
        memcpy((char *)data + at, &word, sizeof word);
    memcpy((char *)data + at, &word, length - at);
}

bool has_pattern(const void *data, size_t length, uint64_t pattern)
{
    size_t at = 0;
    uint64_t word;

    for (; word = pattern_word(pattern, at), at + sizeof word <= length; at += sizeof word)
        if (memcmp((const char *)data + at, &word, sizeof word) != 0)
            return false;
    return memcmp((const char *)data + at, &word, length - at) == 0;
}

static uint64_t message_pattern(int from, int to, unsigned number, size_t length)
{
    return ((uint64_t)length << 40) + ((uint64_t)number << 16) + (from << 8) + to;
}

void node_receive(struct endpoint *from, uint8_t tag, void *payload, size_t length, void *context)
{
    struct node *node = context;
    int sender = (int)endpoint_name(from);
    unsigned number = node->received[sender]++;

    if (node->while_receiving)
        node->while_receiving(node);
    EXPECT((uintptr_t)payload % 8 == 0, "a payload is not aligned");
    EXPECT(number < nodes[sender].sent[node->rank] && tag == (uint8_t)number &&
               has_pattern(payload, length, message_pattern(sender, node->rank, number, length)),
           "node %d expected message %u of node %d, and got %zu other bytes with tag %u",
           node->rank, number, sender, length, tag);
}

struct queued_message {
    struct send_request send;
    struct node *node;
};

static void message_done(struct send_request *send, int error UNUSED)
{
    struct queued_message *message = (struct queued_message *)send;

    message->node->queued--;
    send_release(send);
    free(message);
}

/* As the component does: the fast path, else at once, else by queueing. */
void node_send(struct node *node, int peer, size_t length)
{
    struct endpoint *endpoint = node_endpoint(node, peer);
    unsigned number = node->sent[peer]++;
    uint64_t pattern = message_pattern(node->rank, peer, number, length);
    struct send_buffer *buffer;

    if (send_is_fast(endpoint, length)) {
        buffer = send_reserve_fast(endpoint);
        fill_pattern(buffer->data, length, pattern);
        send_commit_fast(endpoint, buffer, length, number);
        return;
    }
    if (number % 2 && (buffer = send_reserve(endpoint, length))) {
        fill_pattern(buffer->data, length, pattern);
        send_commit(endpoint, buffer, length, number);
        return;
    }

    struct queued_message *message = malloc(sizeof *message);
    EXPECT(message && send_prepare(endpoint, &message->send, length), "no memory");
    fill_pattern(message->send.data, length, pattern);
    message->send.tag = number;
    message->send.done = message_done;
    message->node = node;
    node->queued++;
    if (send_start(endpoint, &message->send))
        message_done(&message->send, 0);
}

static bool all_delivered(void)
{
    for (int from = 0; from < node_count; from++)
        for (int to = 0; to < node_count; to++)
            if (nodes[to].received[from] != nodes[from].sent[to] || nodes[from].queued)
                return false;
    return true;
}

uint64_t simulation_deliver(uint64_t limit)
{
    uint64_t start = softib_now();

    simulation_wake();
    RUN_UNTIL(all_delivered(), limit);
    return softib_now() - start;
}

static struct memory open_with(struct node *node, size_t length, unsigned access)
{
    struct memory memory = {.data = calloc(1, length)};

    softib_set_host(node->host);
    memory.region = region_open(node->transport, memory.data, length,
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | access);
    EXPECT(memory.data && memory.region, "no memory");
    memory.handle = memory.region->handle;
    return memory;
}

struct memory memory_open(struct node *node, size_t length)
{
    return open_with(node, length, 0);
}

struct memory window_open(struct node *node, size_t length)
{
    return open_with(node, length, IBV_ACCESS_REMOTE_ATOMIC);
}

void memory_close(struct node *node, struct memory *memory)
{
    region_close(node->transport, memory->region);
    free(memory->data);
    memory->data = NULL;
}

static void transfer_done(struct transfer *transfer, int error)
{
    struct tracked_transfer *tracked = (struct tracked_transfer *)transfer;

    tracked->error = error;
    EXPECT(++tracked->completions == 1, "a transfer completed twice");
}

/* An atomic adds 1, or swaps 0 for 1. */
void node_transfer(struct node *node, int peer, struct tracked_transfer *tracked,
                   enum transfer_kind kind, const struct memory *local, const struct memory *remote,
                   size_t length)
{
    *tracked = (struct tracked_transfer){.transfer = {.kind = kind,
                                                      .local = local->data,
                                                      .region = local->region,
                                                      .remote = (uintptr_t)remote->data,
                                                      .length = length,
                                                      .operand = 1,
                                                      .handle = remote->handle,
                                                      .done = transfer_done}};
    EXPECT(transfer_start(node_endpoint(node, peer), &tracked->transfer), "no memory");
}

uint64_t simulation_exchange(void)
{
    static const size_t sizes[] = {0, 8, 300, 4000, 40000};

    for (size_t i = 0; i < 2 * ARRAY_LENGTH(sizes); i++)
        node_send(&nodes[i % 2], !(i % 2), sizes[i / 2]);
    return simulation_deliver(60 * SECOND);
}

void simulation_get(size_t length)
{
    struct memory local = memory_open(&nodes[0], length), remote = memory_open(&nodes[1], length);
    struct tracked_transfer get;

    fill_pattern(remote.data, length, length);
    node_transfer(&nodes[0], 1, &get, TRANSFER_GET, &local, &remote, length);
    RUN_UNTIL(get.completions, 60 * SECOND);
    EXPECT(get.error == 0 && has_pattern(local.data, length, length), "a get is damaged");
    memory_close(&nodes[0], &local);
    memory_close(&nodes[1], &remote);
}

void simulation_connect(struct softib_config fabric)
{
    simulation_create(fabric);
    simulation_start();
    endpoint_connect(node_endpoint(&nodes[0], 1), true);
    simulation_exchange();
    simulation_run_for(SECOND);
}
