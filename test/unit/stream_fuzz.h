#ifndef TEST_UNIT_STREAM_FUZZ_H
#define TEST_UNIT_STREAM_FUZZ_H

#include <stddef.h>
#include <stdint.h>

struct parse_result {
    size_t frames, consumed;
    int error; /* what stopped the parser */
};

/* Both abort if the parser breaks one of its properties. */
struct parse_result parse_in_pieces(const uint8_t *data, size_t size, size_t piece);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
