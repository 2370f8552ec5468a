#ifndef BTL_PINGPONG_BASE_OPTIONS_H
#define BTL_PINGPONG_BASE_OPTIONS_H

#include "common/config.h"

#define GIB (UINT64_C(1024) * MIB)
#define LARGEST_SIZE (16 * GIB)
enum { LARGEST_ITERATIONS = 10000000, LARGEST_TIMEOUT = 3600, PROBED_SIZE = 64 * KIB };

enum mode { MODE_SERVER, MODE_CLIENT, MODE_LOCAL, MODE_LIST, MODE_HELP, MODE_VERSION };
enum operation { OPERATION_SEND, OPERATION_PUT, OPERATION_GET, OPERATION_ATOMIC, OPERATION_COUNT };

struct options {
    enum mode mode;
    bool json, verbose;

    const char *server, *bind;
    uint32_t port;
    bool keep_serving;
    uint64_t size_limit;

    uint64_t smallest, largest;
    unsigned size_factor;
    uint32_t iterations; /* 0: stop at a limit on time or count */
    unsigned operations; /* a bit for each enum operation */
    uint32_t timeout;    /* seconds */
    uint32_t wait;       /* seconds, for a turn at a busy server */
    bool soak;
    uint32_t duration; /* seconds; 0: until interrupted */

    struct config config;
};

/* Returns false after logging what is wrong. `options->json` is valid even then. */
bool options_parse(struct options *options, int argc, char **argv, const struct log *log);
void options_print_help(void);
const char *operation_name(enum operation operation);

#endif
