/*
 * scale PEERS [idle]: one transport, the hub, and so many real peers on the in-process fabric.
 * Prints lines of "NAME VALUE" for what the hub alone spends; measures.py runs it. Under callgrind,
 * each phase dumps the hub's instructions. With `idle`, the second phase is the hub's progress
 * calls once every peer is connected and has been busy.
 */
#include <err.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "btl/message/eager_ring.h"
#include "btl/transport_inline.h"
#include "test/softib/softib.h"

enum { HUB = 0, PEER_HOSTS = 100, PEERS_FOR_A_HUB_CALL = 16, IDLE_CALLS = 4000 };
#define ROUND_TIME (4 * MILLISECOND) /* the period of the async base */
#define PATIENCE (120 * SECOND)

static struct rank {
    struct transport *transport;
    struct endpoint *to_hub, *from_hub;
} * ranks;
/* One for each host, as one for each rank would take too many descriptors. */
static struct async_base bases[1 + PEER_HOSTS];
static unsigned peer_count;
static uint64_t in_flight;
static double hub_seconds;

int clock_gettime(clockid_t clock_id UNUSED, struct timespec *tp)
{
    uint64_t now = softib_now() + SECOND;

    *tp = (struct timespec){now / SECOND, now % SECOND * 1000};
    return 0;
}

static double processor_seconds(void)
{
    struct timespec now;

    syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void start_counting(void)
{
    hub_seconds -= processor_seconds();
    CALLGRIND_TOGGLE_COLLECT;
}

static void stop_counting(void)
{
    CALLGRIND_TOGGLE_COLLECT;
    hub_seconds += processor_seconds();
}

static int host_of(unsigned rank)
{
    return rank == HUB ? 0 : 1 + (int)(rank % PEER_HOSTS);
}

static void enter(unsigned rank)
{
    softib_set_host(host_of(rank));
}

/* A message is the name of its sender. */
static void receive(struct endpoint *from, uint8_t tag UNUSED, void *payload, size_t length,
                    void *context UNUSED)
{
    if (length != sizeof(uint64_t) || *(uint64_t *)payload != endpoint_name(from) || !in_flight--)
        errx(1, "a message is damaged or repeated");
}

static size_t resolve(void *context UNUSED, uint64_t name, uint8_t address[WIRE_MAX_ADDRESS])
{
    return transport_address(ranks[name].transport, address);
}

static void fail(void *context UNUSED, struct endpoint *peer UNUSED, const char *reason)
{
    errx(1, "%s", reason);
}

static void ignore(void *context UNUSED, enum log_level level UNUSED, const char *text UNUSED)
{
}

/* Peers have one rail, so every connection of the hub's starts on its first. */
static const char *setting(void *is_peer, const char *name)
{
    return is_peer && strcmp(name, "btl_verbs_if_include") == 0 ? "softib0" : NULL;
}

static void open_rank(unsigned name)
{
    static struct survey surveys[1 + PEER_HOSTS];
    struct survey *survey = &surveys[host_of(name)];
    struct async_base *base = &bases[host_of(name)];
    struct rank *rank = &ranks[name];
    const struct log log = {.write = ignore};
    struct config config;

    enter(name);
    config_load(&config, setting, name == HUB ? NULL : rank, &log);
    if ((survey->count == 0 && survey_take(survey, &config, &log) != 0) ||
        async_init(base, &(struct async_options){.seed = name + 1}) != 0)
        errx(1, "rank %u cannot start", name);
    survey->memlock_limit = UINT64_MAX; /* a low one would cap the memory that is measured */
    base->period = UINT64_MAX;          /* run_round runs it */
    rank->transport = transport_open(&(struct transport_options){
        .name = name,
        .host_name = "host",
        .peer_count = name == HUB ? peer_count : 1,
        .config = &config,
        .survey = survey,
        .base = base,
        .log = log,
        .client = {.receive = receive, .resolve = resolve, .fail = fail},
    });
    if (!rank->transport)
        errx(1, "rank %u cannot start; is the limit on open files above the number of peers?",
             name);
}

static void free_message(struct send_request *message, int error UNUSED)
{
    send_release(message);
    free(message);
}

static void send_one(uint64_t from, struct endpoint **endpoint, uint64_t to)
{
    struct send_request *message = calloc(1, sizeof *message);

    enter(from);
    if (!*endpoint)
        *endpoint = endpoint_acquire(ranks[from].transport, to);
    if (!message || !*endpoint || !send_prepare(*endpoint, message, sizeof from))
        errx(1, "out of memory");
    memcpy(message->data, &from, sizeof from);
    message->done = free_message;
    in_flight++;
    if (send_start(*endpoint, message))
        free_message(message, 0);
}

static void run_hub(bool is_due)
{
    enter(HUB);
    start_counting();
    if (is_due)
        async_run(&bases[0]);
    while (transport_progress(ranks[HUB].transport) > 0)
        ;
    stop_counting();
}

static void run_round(void)
{
    run_hub(true);
    for (int host = 1; host <= PEER_HOSTS; host++) {
        softib_set_host(host);
        async_run(&bases[host]);
        run_hub(false);
    }
    for (unsigned peer = 1; peer <= peer_count; peer++) {
        enter(peer);
        if (transport_progress(ranks[peer].transport) > 0 && peer % PEERS_FOR_A_HUB_CALL == 0)
            run_hub(false);
    }
    softib_advance(ROUND_TIME);
}

static void deliver(void)
{
    for (uint64_t end = softib_now() + PATIENCE; in_flight > 0; run_round())
        if (softib_now() > end)
            errx(1, "%llu messages never arrived", (unsigned long long)in_flight);
}

/* A message each way between the hub and every peer, all at once. */
static void exchange(const char *phase)
{
    uint64_t began = softib_now();

    hub_seconds = 0;
    CALLGRIND_ZERO_STATS;
    start_counting();
    for (unsigned peer = 1; peer <= peer_count; peer++)
        send_one(HUB, &ranks[peer].from_hub, peer);
    stop_counting();
    for (unsigned peer = 1; peer <= peer_count; peer++)
        send_one(peer, &ranks[peer].to_hub, HUB);
    deliver();
    CALLGRIND_DUMP_STATS;
    printf("%s_us_per_peer %.2f\n", phase, hub_seconds * 1e6 / peer_count);
    printf("%s_virtual_ms %.0f\n", phase, (double)(softib_now() - began) / MILLISECOND);
    for (int i = 0; i < 20; i++)
        run_round();
}

static void count_idle_calls(void)
{
    for (int i = 0; i < 2 * RING_THRESHOLD; i++)
        for (unsigned peer = 1; peer <= peer_count; peer++)
            send_one(peer, &ranks[peer].to_hub, HUB);
    deliver();
    run_round();
    run_hub(false);
    CALLGRIND_ZERO_STATS;
    start_counting();
    for (int i = 0; i < IDLE_CALLS; i++)
        transport_progress(ranks[HUB].transport);
    stop_counting();
    CALLGRIND_DUMP_STATS;
}

static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

/* What closing it frees, which includes the fabric's own handle for each queue pair. */
static void report_memory(void)
{
    uint64_t pinned = stats_counter(ranks[HUB].transport, COUNTER_PINNED_PEAK);
    size_t before = heap_in_use();

    enter(HUB);
    if (transport_close(ranks[HUB].transport) != 0 || softib_stats().misuses != 0)
        errx(1, "something leaked, or a verb was misused");
    async_fini(&bases[0]);
    printf("ticket_bytes %zu\n", sizeof(struct lazy_endpoint));
    printf("heap_kib %.1f\n", (double)(before - heap_in_use()) / KIB);
    printf("pinned_kib %.0f\n", (double)pinned / KIB);
}

int main(int argc, char **argv)
{
    struct rlimit files;

    peer_count = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;
    if (peer_count == 0 || (argc > 2 && strcmp(argv[2], "idle") != 0))
        errx(2, "usage: scale PEERS [idle]");
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (softib_create(&(struct softib_config){.hosts = 1 + PEER_HOSTS, .adapters = 2}) != 0 ||
        !(ranks = calloc(1 + peer_count, sizeof *ranks)))
        errx(1, "no fabric");
    for (unsigned name = 0; name <= peer_count; name++)
        open_rank(name);
    CALLGRIND_START_INSTRUMENTATION;
    exchange("storm");
    if (argc > 2) {
        count_idle_calls();
        return 0;
    }
    softib_set_port_up((struct softib_port){0, 0, 1}, false);
    exchange("port_loss");
    if (stats_counter(ranks[HUB].transport, COUNTER_REPAIRS) != peer_count)
        errx(1, "the port's loss did not cost each peer one repair");
    report_memory();
    return 0;
}
