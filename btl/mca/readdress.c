/*
 * Addresses that have changed. Peers cache the modex for good, so a process keeps its latest
 * address in the runtime's name service, where a peer looks when the process stays silent.
 *
 * The transport names each version of an address, and asks for the one after the last that it has.
 * Here a process has one entry, which each version replaces, so that one lookup catches up on any
 * number of changes. Names of versions end in a count, and so sort by age.
 */
#include "btl/mca/btl_verbs.h"

#include <inttypes.h>

#include "btl/mca/base/runtime.h"

struct entry {
    char version[WIRE_MAX_KEY];
    uint8_t address[WIRE_MAX_ADDRESS]; /* only as much of it as is used is published */
};

struct key {
    char text[48];
    char *list[2];
};

/* One lookup at a time, which also spares the launcher. The answer comes on another thread. */
static struct {
    pthread_mutex_t lock;
    bool is_open, is_busy;
    uint64_t name;
    struct key key;
    char wanted_version[WIRE_MAX_KEY];
    struct entry answer;
    size_t address_length;
} lookup = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct key own_key;

static void make_key(struct key *key, uint64_t name)
{
    snprintf(key->text, sizeof key->text, "btl.verbs.latest.%" PRIx64, name);
    key->list[0] = key->text;
}

static void set_open(bool is_open)
{
    pthread_mutex_lock(&lookup.lock);
    lookup.is_open = is_open;
    lookup.is_busy = false;
    pthread_mutex_unlock(&lookup.lock);
}

void verbs_readdress_start(void)
{
    make_key(&own_key, verbs_name(OPAL_PROC_MY_NAME));
    set_open(true);
}

void verbs_readdress_stop(void)
{
    set_open(false);
}

void verbs_republish(void *context UNUSED, const char *version)
{
    struct entry entry = {0};
    size_t length = transport_address(verbs.transport, entry.address);

    snprintf(entry.version, sizeof entry.version, "%s", version);
    if (!verbs.runtime_is_gone)
        runtime_replace(own_key.list, &entry, offsetof(struct entry, address) + length);
}

static void take_answer(void *argument UNUSED)
{
    pthread_mutex_lock(&lookup.lock);
    log_verbose(&verbs_log, "the name service has a newer address of rank %" PRIu32 ": %s",
                (uint32_t)lookup.name, lookup.answer.version);
    transport_learn_address(verbs.transport, lookup.name, lookup.answer.address,
                            lookup.address_length);
    lookup.is_busy = false;
    pthread_mutex_unlock(&lookup.lock);
}

/* A version that the transport has already would only make it ask again at once. */
static bool keep_if_newer(const void *bytes, size_t length)
{
    if (!bytes || length <= offsetof(struct entry, address) || length > sizeof lookup.answer)
        return false;
    memcpy(&lookup.answer, bytes, length);
    lookup.answer.version[WIRE_MAX_KEY - 1] = '\0';
    lookup.address_length = length - offsetof(struct entry, address);
    return strverscmp(lookup.answer.version, lookup.wanted_version) >= 0;
}

static void found(const void *bytes, size_t length)
{
    pthread_mutex_lock(&lookup.lock);
    lookup.is_busy = lookup.is_open && keep_if_newer(bytes, length) &&
                     async_defer(&verbs.base, take_answer, NULL) == 0;
    pthread_mutex_unlock(&lookup.lock);
}

bool verbs_refresh(void *context UNUSED, uint64_t name, const char *version)
{
    if (verbs.runtime_is_gone)
        return true;
    if (runtime_is_dead(verbs_process(name))) {
        transport_abandon_peer(verbs.transport, name);
        return true;
    }
    pthread_mutex_lock(&lookup.lock);
    bool was_free = !lookup.is_busy;
    if (was_free) {
        lookup.name = name;
        make_key(&lookup.key, name);
        snprintf(lookup.wanted_version, sizeof lookup.wanted_version, "%s", version);
    }
    lookup.is_busy = true;
    pthread_mutex_unlock(&lookup.lock);
    if (was_free && !runtime_look_up(lookup.key.list, found))
        found(NULL, 0);
    return was_free;
}
