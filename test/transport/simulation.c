#include "test/transport/simulation.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "test/transport/traffic.h"

#define SHORTEST_PAUSE MILLISECOND
#define LONGEST_PAUSE (16 * MILLISECOND)
#define LINGER_LIMIT (10 * SECOND)

struct node nodes[MAX_NODES];
char simulation_context[256];
bool simulation_is_verbose;
unsigned simulation_orphans_expected, simulation_misuses_expected, simulation_job_size;

int node_count;
static int ranks_on_host;
static uint64_t seed, idle_since;

/* libevent and the async base both read this. */
int clock_gettime(clockid_t clock_id UNUSED, struct timespec *tp)
{
    uint64_t now = (node_count ? softib_now() : 0) + SECOND;

    *tp = (struct timespec){now / SECOND, now % SECOND * 1000};
    return 0;
}

void simulation_fail(const char *format, ...)
{
    char text[LOG_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (int i = 0; i < node_count; i++)
        fprintf(stderr, "node %d said:\n%s%s\n", i, nodes[i].notices, nodes[i].failure);
    fail_msg("%s\n%s", text, simulation_context);
    abort();
}

static size_t resolve(void *context UNUSED, uint64_t name, uint8_t address[WIRE_MAX_ADDRESS])
{
    if (name >= (uint64_t)node_count)
        return 0;
    memcpy(address, nodes[name].address, nodes[name].address_length);
    return nodes[name].address_length;
}

/* The runtime's name service, in which nothing is ever replaced. */
static struct publication {
    char key[WIRE_MAX_KEY];
    uint8_t address[WIRE_MAX_ADDRESS];
    size_t length;
} publications[4096];
static unsigned publication_count;

static void republish(void *context, const char *key)
{
    struct publication *entry = &publications[publication_count++];

    EXPECT(publication_count <= ARRAY_LENGTH(publications), "too many addresses were published");
    snprintf(entry->key, sizeof entry->key, "%s", key);
    entry->length = transport_address(((struct node *)context)->transport, entry->address);
}

static bool refresh(void *context, uint64_t name, const char *key)
{
    for (const struct publication *entry = publications; entry < publications + publication_count;
         entry++)
        if (strcmp(entry->key, key) == 0)
            transport_learn_address(((struct node *)context)->transport, name, entry->address,
                                    entry->length);
    return true;
}

static void note_failure(void *context, struct endpoint *peer UNUSED, const char *reason)
{
    struct node *node = context;

    snprintf(node->failure, sizeof node->failure, "%s", reason);
}

static void note(void *context, enum log_level level, const char *text)
{
    struct node *node = context;

    if (simulation_is_verbose)
        fprintf(stderr, "%9.3f s, step %4llu, node %d: %s\n", (double)softib_now() / SECOND,
                (unsigned long long)softib_steps(), node->rank, text);
    if (level == LOG_LEVEL_NOTICE)
        text_append(node->notices, sizeof node->notices, "%s\n", text);
}

static struct log log_of(struct node *node)
{
    return (struct log){note, node,
                        .level = simulation_is_verbose ? LOG_LEVEL_VERBOSE : LOG_LEVEL_NOTICE};
}

static const char *no_settings(void *context UNUSED, const char *name UNUSED)
{
    return NULL;
}

static char session_dir[] = "/tmp/btl-verbs-simulation.XXXXXX";

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                        struct FTW *place UNUSED)
{
    return remove(path);
}

void remove_tree(const char *folder)
{
    nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}

static void remove_session_dir(void)
{
    remove_tree(session_dir);
}

static const char *make_session_dir(void)
{
    static bool is_made;

    if (!is_made) {
        EXPECT(mkdtemp(session_dir), "no folder");
        atexit(remove_session_dir);
    }
    is_made = true;
    return session_dir;
}

void simulation_create(struct softib_config fabric)
{
    simulation_create_ranks(fabric, 1);
}

void simulation_create_ranks(struct softib_config fabric, int ranks)
{
    /* A test that failed left its fabric behind. */
    if (node_count)
        softib_destroy();
    node_count = 0;
    fabric.hosts = fabric.hosts ? fabric.hosts : 2;
    EXPECT(softib_create(&fabric) == 0, "no fabric");
    ranks_on_host = ranks;
    node_count = fabric.hosts * ranks;
    seed = fabric.seed;
    idle_since = 0;
    publication_count = simulation_job_size = 0;
    simulation_misuses_expected = simulation_orphans_expected = 0;
    for (int i = 0; i < node_count; i++) {
        struct log log = log_of(&nodes[i]);

        nodes[i] = (struct node){.rank = i, .host = i / ranks};
        config_load(&nodes[i].config, no_settings, NULL, &log);
    }
}

static bool open_transport(struct node *node, const struct survey *survey)
{
    static uint64_t starts;
    char host[16];
    const struct transport_options options = {
        .name = node->rank,
        .host_name = host,
        .peer_count = simulation_job_size ? simulation_job_size : (unsigned)node_count,
        .ranks_on_host = ranks_on_host,
        .session_dir = ranks_on_host > 1 ? make_session_dir() : NULL,
        .config = &node->config,
        .survey = survey,
        .base = &node->base,
        .log = log_of(node),
        .client = {node, node_receive, resolve, note_failure, .republish = republish,
                   .refresh = refresh},
    };

    /* A node that starts again must differ from its former self, and a seed must still replay. */
    starts = node->address_length ? starts + 1 : 0;
    snprintf(host, sizeof host, "host%d", node->host);
    softib_set_host(node->host);
    EXPECT(async_init(
               &node->base,
               &(struct async_options){(seed << 16) + (starts << 8) + node->rank + 1, true}) == 0,
           "no base");
    if (!(node->transport = transport_open(&options))) {
        async_fini(&node->base);
        return false;
    }
    node->address_length = transport_address(node->transport, node->address);
    return true;
}

void node_start_with(struct node *node, const struct survey *survey)
{
    EXPECT(open_transport(node, survey), "node %d did not start", node->rank);
}

bool node_try_start(struct node *node)
{
    struct log log = log_of(node);
    struct survey survey;

    softib_set_host(node->host);
    EXPECT(survey_take(&survey, &node->config, &log) == 0, "no survey");
    survey.memlock_limit = UINT64_MAX; /* whatever this machine's is */

    bool started = survey.rail_count > 0 && open_transport(node, &survey);
    survey_free(&survey);
    return started;
}

void simulation_start(void)
{
    for (int i = 0; i < node_count; i++)
        EXPECT(nodes[i].transport || node_try_start(&nodes[i]), "node %d did not start", i);
}

void node_stop(struct node *node)
{
    softib_set_host(node->host);

    size_t leaks = transport_close(node->transport);
    node->transport = NULL;
    async_fini(&node->base);
    memset(node->endpoints, 0, sizeof node->endpoints);
    EXPECT(leaks == 0, "node %d leaked %zu buffers, keys or regions", node->rank, leaks);
}

void simulation_end(void)
{
    uint64_t deadline = softib_now() + LINGER_LIMIT;

    for (int i = 0; i < node_count; i++) {
        nodes[i].is_asleep = false;
        if (nodes[i].transport)
            transport_start_shutdown(nodes[i].transport);
    }
    for (bool any = true; any; simulation_step()) {
        any = false;
        for (struct node *node = nodes; node < nodes + node_count; node++) {
            if (node->transport &&
                (transport_is_shut_down(node->transport) || softib_now() > deadline))
                node_stop(node);
            any |= node->transport != NULL;
        }
    }

    struct softib_stats left = softib_stats();
    EXPECT(left.misuses == simulation_misuses_expected, "a verb was misused: %s", softib_misuse(0));
    EXPECT(left.orphans + left.contexts + left.pds + left.mrs + left.cqs + left.srqs + left.qps +
                   left.ahs + left.xrcds + left.registered_bytes ==
               simulation_orphans_expected,
           "verbs objects leaked");
    node_count = 0;
    softib_destroy();
}

int node_progress(struct node *node)
{
    softib_set_host(node->host);
    return transport_progress(node->transport);
}

void simulation_step(void)
{
    int count = 0;

    for (struct node *node = nodes; node < nodes + node_count; node++)
        if (node->transport && !node->is_asleep)
            count += node_progress(node);
    if (count > 0)
        idle_since = softib_now();
    /* Long waits pass in longer strides. Work takes a little time too, so that timers do fire. */
    softib_advance(
        count > 0 ? 20 : MIN(SHORTEST_PAUSE + (softib_now() - idle_since) / 8, LONGEST_PAUSE));
}

void simulation_wake(void)
{
    idle_since = softib_now();
}

void simulation_run_for(uint64_t duration)
{
    for (uint64_t end = softib_now() + duration; softib_now() < end;)
        simulation_step();
}

struct endpoint *node_endpoint(struct node *node, int peer)
{
    softib_set_host(node->host);
    if (!node->endpoints[peer])
        node->endpoints[peer] = endpoint_acquire(node->transport, peer);
    EXPECT(node->endpoints[peer], "node %d cannot reach node %d", node->rank, peer);
    return node->endpoints[peer];
}

uint64_t node_counter(const struct node *node, enum counter counter)
{
    return stats_counter(node->transport, counter);
}

uint64_t node_rail_bytes(const struct node *node, unsigned rail)
{
    struct rail_stats stats;

    EXPECT(stats_rail(node->transport, rail, &stats), "there is no rail %u", rail);
    return stats.bytes;
}

unsigned node_count_notices(const struct node *node, const char *words)
{
    unsigned count = 0;

    for (const char *at = node->notices; (at = strstr(at, words)); at++)
        count++;
    return count;
}
