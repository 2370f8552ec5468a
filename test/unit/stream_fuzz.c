/*
 * A libFuzzer target for the frame parser; stream_frame_test replays the corpus through it.
 *
 *   clang -I. -D_GNU_SOURCE -g -O1 -fsanitize=fuzzer,address,undefined -o fuzz \
 *       test/unit/stream_fuzz.c common/tcp_stream_frame.c -levent_core
 *   mkdir found && ./fuzz -max_len=40000 -max_total_time=60 found test/unit/stream_corpus
 */
#include "test/unit/stream_fuzz.h"

#include <errno.h>
#include <event2/buffer.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/tcp_stream_frame.h"
#include "common/util.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

struct parse_result parse_in_pieces(const uint8_t *data, size_t size, size_t piece)
{
    struct evbuffer *input = evbuffer_new(), *rewritten = evbuffer_new();
    struct parse_result result = {.error = EAGAIN};
    struct tcp_stream_message message;
    uint8_t body[TCP_STREAM_MAX_BODY];

    for (size_t at = 0; at < size && result.error == EAGAIN; at += piece) {
        evbuffer_add_reference(input, data + at, MIN(piece, size - at), NULL, NULL);
        while (!(result.error = tcp_stream_frame_read(input, &message, body))) {
            require(tcp_stream_frame_write(rewritten, &message) == 0);
            result.frames++;
        }
    }
    /* What was accepted is, written out again, exactly how the input began. */
    result.consumed = evbuffer_get_length(rewritten);
    require(result.consumed <= size);
    require(!result.consumed || memcmp(evbuffer_pullup(rewritten, -1), data, result.consumed) == 0);
    require(result.error != EAGAIN ||
            size - result.consumed < TCP_STREAM_HEADER_SIZE + TCP_STREAM_MAX_BODY);
    evbuffer_free(input);
    evbuffer_free(rewritten);
    return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct parse_result whole = parse_in_pieces(data, size, size);
    struct parse_result split = parse_in_pieces(data, size, 1 + size % 7 + size / 64);

    require(whole.error == split.error && whole.consumed == split.consumed);
    return 0;
}
