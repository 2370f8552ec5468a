/*
 * Addresses, through the runtime. The first goes into the modex. Peers cache that for good, so one
 * that has changed goes to the runtime's name service, where they look when it stays silent.
 */
#include "btl/mca/btl_verbs.h"

#define MODEX_KEY "btl.verbs.address"
#define KEY_SIZE 32

/* One lookup at a time, which also spares the launcher. Its answer comes on another thread. */
static struct {
    pthread_mutex_t lock;
    bool is_open, is_busy;
    uint64_t name;
    size_t length;
    uint8_t address[WIRE_MAX_ADDRESS];
} lookup = {.lock = PTHREAD_MUTEX_INITIALIZER};

static opal_process_name_t process_name(uint64_t name)
{
    return (opal_process_name_t){.jobid = name >> 32, .vpid = (uint32_t)name};
}

static void set_open(bool is_open)
{
    pthread_mutex_lock(&lookup.lock);
    lookup.is_open = is_open;
    lookup.is_busy = false;
    pthread_mutex_unlock(&lookup.lock);
}

/*
 * On other hosts, a key keeps the value of the first session. The ranks of a job start each session
 * together, so they can tell later addresses by its number. Other jobs cannot, and use the plain
 * key.
 */
static char *session_key(char key[KEY_SIZE])
{
    snprintf(key, KEY_SIZE, MODEX_KEY ".%u", verbs.session);
    return key;
}

static int send_address(char *key)
{
    uint8_t address[WIRE_MAX_ADDRESS];
    size_t length = transport_address(verbs.transport, address);
    int status;

    OPAL_MODEX_SEND_STRING(status, COMPAT_MODEX_SCOPE, key, address, length);
    return status;
}

bool verbs_modex_start(void)
{
    char key[KEY_SIZE];
    int status = send_address(MODEX_KEY);

    if (status == 0 && verbs.session > 1)
        status = send_address(session_key(key));
    if (status != 0)
        log_notice(&verbs_log, "the runtime refused our address, with status %d.", status);
    set_open(status == 0);
    return status == 0;
}

void verbs_modex_stop(void)
{
    set_open(false);
}

size_t verbs_resolve(void *context UNUSED, uint64_t name, uint8_t address[WIRE_MAX_ADDRESS])
{
    opal_process_name_t process = process_name(name);
    uint8_t *bytes = NULL;
    size_t length = 0;
    char later_key[KEY_SIZE];
    bool is_later = verbs.session > 1 && process.jobid == OPAL_PROC_MY_NAME.jobid;
    char *key = is_later ? session_key(later_key) : MODEX_KEY;
    int status;

    if (verbs.finalizing)
        return 0;
    OPAL_MODEX_RECV_STRING(status, key, &process, &bytes, &length);
    length = status == 0 && bytes ? MIN(length, (size_t)WIRE_MAX_ADDRESS) : 0;
    if (length > 0) {
        memcpy(address, bytes, length);
        /* A rank that only receives would otherwise be polled on every eighth call. */
        opal_progress_register(verbs_progress);
    }
    free(bytes);
    return length;
}

void verbs_republish(void *context UNUSED, const char *key)
{
    static uint8_t address[WIRE_MAX_ADDRESS];

    if (!verbs.finalizing)
        compat_publish((char *)key, address, transport_address(verbs.transport, address));
}

static void take_answer(void *argument UNUSED)
{
    pthread_mutex_lock(&lookup.lock);
    transport_learn_address(verbs.transport, lookup.name, lookup.address, lookup.length);
    lookup.is_busy = false;
    pthread_mutex_unlock(&lookup.lock);
}

static void found(const void *bytes, size_t length)
{
    pthread_mutex_lock(&lookup.lock);
    lookup.is_busy = lookup.is_open && bytes && length <= sizeof lookup.address;
    if (lookup.is_busy) {
        memcpy(lookup.address, bytes, length);
        lookup.length = length;
        lookup.is_busy = async_defer(&verbs.base, take_answer, NULL) == 0;
    }
    pthread_mutex_unlock(&lookup.lock);
}

bool verbs_refresh(void *context UNUSED, uint64_t name, const char *key)
{
    if (compat_is_dead(process_name(name))) {
        transport_abandon_peer(verbs.transport, name);
        return true;
    }
    pthread_mutex_lock(&lookup.lock);
    bool was_free = !lookup.is_busy;
    if (was_free)
        lookup.name = name;
    lookup.is_busy = true;
    pthread_mutex_unlock(&lookup.lock);
    if (was_free && !compat_look_up((char *)key, found))
        found(NULL, 0);
    return was_free;
}
