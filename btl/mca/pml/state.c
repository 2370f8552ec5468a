#include "btl/mca/pml/state.h"

#include <stdarg.h>
#include <unistd.h>

#include "common/log.h"

struct lean_state lean = {.lock = PTHREAD_MUTEX_INITIALIZER};

void lean_print_stats(void)
{
    static const char *const names[COUNTERS] = {
        [COUNT_UNEXPECTED] = "unexpected",   [COUNT_OUT_OF_ORDER] = "out_of_order",
        [COUNT_BEFORE_COMM] = "before_comm", [COUNT_BACKLOGGED] = "backlogged",
        [COUNT_BUFFERED] = "buffered",       [COUNT_FETCHED] = "fetched",
        [COUNT_STREAMED] = "streamed",
    };
    char line[LOG_TEXT_SIZE] = "";

    for (int i = 0; i < COUNTERS; i++)
        text_append(line, sizeof line, " %s=%zu", names[i], lean.counts[i]);
    dprintf(STDERR_FILENO, "pml_lean stats: rank=%u%s\n", OPAL_PROC_MY_NAME.vpid, line);
}

void lean_abort(const char *format, ...)
{
    char reason[LOG_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "pml_lean on %s: rank %u ends the job: %s\n", opal_process_info.nodename,
            OPAL_PROC_MY_NAME.vpid, reason);
    ompi_rte_abort(EXIT_FAILURE, NULL);
    _exit(EXIT_FAILURE);
}

void lean_table_init(opal_hash_table_t *table)
{
    OBJ_CONSTRUCT(table, opal_hash_table_t);
    if (opal_hash_table_init(table, 64) != OPAL_SUCCESS)
        lean_need(NULL);
}

/*
 * The table probes linearly, and consecutive keys would make a removal take as long as the table
 * is. Multiples of an odd number are scattered, and are never 0 or repeated either.
 */
uint64_t lean_key_add(opal_hash_table_t *table, void *operation)
{
    static uint64_t key;

    key += UINT64_C(0x9e3779b97f4a7c15);
    if (opal_hash_table_set_value_uint64(table, key, operation) != OPAL_SUCCESS)
        lean_need(NULL);
    return key;
}

void *lean_key_find(opal_hash_table_t *table, uint64_t key)
{
    void *operation;

    if (opal_hash_table_get_value_uint64(table, key, &operation) != OPAL_SUCCESS)
        lean_abort("a message names a send or receive that does not exist.");
    return operation;
}
