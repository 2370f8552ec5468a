#ifndef TEST_TRANSPORT_FUZZ_H
#define TEST_TRANSPORT_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An input's first byte chooses what reads the rest. */
enum fuzz_target {
    FUZZ_PACKET,
    FUZZ_CONTROL,
    FUZZ_ADDRESS,
    FUZZ_SETTINGS,
    FUZZ_GREETING,
    FUZZ_TARGETS
};

/* Returns whether the input was accepted, and aborts if what came of it is unsound. */
bool fuzz_one(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
