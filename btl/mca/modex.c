/* Each process's first address, through the modex. For later ones, see readdress.c. */
#include "btl/mca/btl_verbs.h"

#include "btl/mca/base/runtime.h"

#define MODEX_KEY "btl.verbs.address"
#define KEY_SIZE 32

/*
 * On other hosts, a key keeps the value of the first session. The ranks of a job start each session
 * together, so they can tell later addresses by the session's number. Other jobs cannot, and use
 * the plain key.
 */
static const char *key_for(opal_process_name_t process, char key[KEY_SIZE])
{
    if (verbs.session == 1 || process.jobid != OPAL_PROC_MY_NAME.jobid)
        return MODEX_KEY;
    snprintf(key, KEY_SIZE, MODEX_KEY ".%u", verbs.session);
    return key;
}

static int put(void *address, size_t length)
{
    char key[KEY_SIZE];
    int status = runtime_put(MODEX_KEY, address, length);

    if (status == 0 && verbs.session > 1)
        status = runtime_put(key_for(OPAL_PROC_MY_NAME, key), address, length);
    return status;
}

bool verbs_modex_send(void)
{
    uint8_t address[WIRE_MAX_ADDRESS];
    int status = put(address, transport_address(verbs.transport, address));

    if (status != 0)
        log_notice(&verbs_log, "the runtime refused our address, with status %d.", status);
    return status == 0;
}

void verbs_modex_decline(void)
{
    put("", 0);
}

/*
 * A request to the runtime that is under way. There is at most one for each peer, as PMIx 5.0 can
 * leave a second request unanswered for ever, once it has answered the first.
 */
struct request {
    LIST_ENTRY(request) entry;
    uint64_t name;
    unsigned session; /* a request of an earlier session may never end */
    char key[KEY_SIZE];
};

static LIST_HEAD(, request) requests;
static pthread_mutex_t requests_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t request_ended = PTHREAD_COND_INITIALIZER;

static bool is_requested(uint64_t name)
{
    const struct request *request;

    LIST_FOREACH (request, &requests, entry)
        if (request->name == name && request->session == verbs.session)
            return true;
    return false;
}

/* Returns false if another request for the peer is under way. */
static bool start_request(struct request *request, uint64_t name, bool may_wait)
{
    *request = (struct request){.name = name, .session = verbs.session};
    pthread_mutex_lock(&requests_lock);
    while (may_wait && is_requested(name))
        pthread_cond_wait(&request_ended, &requests_lock);

    bool is_first = !is_requested(name);
    if (is_first)
        LIST_INSERT_HEAD(&requests, request, entry);
    pthread_mutex_unlock(&requests_lock);
    return is_first;
}

static void end_request(struct request *request)
{
    pthread_mutex_lock(&requests_lock);
    LIST_REMOVE(request, entry);
    pthread_cond_broadcast(&request_ended);
    pthread_mutex_unlock(&requests_lock);
}

bool verbs_modex_fetch(uint64_t name)
{
    opal_process_name_t process = verbs_process(name);
    struct request request;
    uint8_t first_byte;

    start_request(&request, name, true);

    size_t length = runtime_get(process, key_for(process, request.key), true, &first_byte, 1);
    end_request(&request);
    return length > 0;
}

static void end_prefetch(void *request)
{
    end_request(request);
    free(request);
}

static void prefetch(uint64_t name)
{
    opal_process_name_t process = verbs_process(name);
    struct request *request = malloc(sizeof *request);

    if (!request || !start_request(request, name, false)) {
        free(request);
        return;
    }
    log_verbose(&verbs_log, "asking the runtime for the address of rank %u", process.vpid);
    if (!runtime_prefetch(process, key_for(process, request->key), end_prefetch, request))
        end_prefetch(request);
}

/*
 * The transport also calls this function inside progress, for the first packet of a new peer, so
 * the launcher is not waited for. If the address is not here yet, the peer's next attempt finds it.
 */
size_t verbs_resolve(void *context UNUSED, uint64_t name, uint8_t address[WIRE_MAX_ADDRESS])
{
    opal_process_name_t process = verbs_process(name);
    char key[KEY_SIZE];

    if (verbs.runtime_is_gone)
        return 0;

    size_t length = runtime_get(process, key_for(process, key), false, address, WIRE_MAX_ADDRESS);
    if (length == 0)
        prefetch(name);
    return length;
}
