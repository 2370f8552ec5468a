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

bool verbs_modex_send(void)
{
    char key[KEY_SIZE];
    uint8_t address[WIRE_MAX_ADDRESS];
    size_t length = transport_address(verbs.transport, address);
    int status = runtime_put(MODEX_KEY, address, length);

    if (status == 0 && verbs.session > 1)
        status = runtime_put(key_for(OPAL_PROC_MY_NAME, key), address, length);
    if (status != 0)
        log_notice(&verbs_log, "the runtime refused our address, with status %d.", status);
    return status == 0;
}

bool verbs_modex_fetch(uint64_t name)
{
    opal_process_name_t process = verbs_process(name);
    char key[KEY_SIZE];
    uint8_t first_byte;

    return runtime_get(process, key_for(process, key), false, &first_byte, 1) > 0;
}

/*
 * The transport also calls this function inside progress, for the first packet of a new peer, so
 * no other host is waited for. If the address is not here yet, the peer's next attempt finds it.
 */
size_t verbs_resolve(void *context UNUSED, uint64_t name, uint8_t address[WIRE_MAX_ADDRESS])
{
    opal_process_name_t process = verbs_process(name);
    char buffer[KEY_SIZE];
    const char *key = key_for(process, buffer);

    if (verbs.runtime_is_gone)
        return 0;

    size_t length = runtime_get(process, key, true, address, WIRE_MAX_ADDRESS);
    if (length == 0) {
        log_verbose(&verbs_log, "asking the runtime for the address of rank %u", process.vpid);
        runtime_prefetch(process, key);
    }
    return length;
}
