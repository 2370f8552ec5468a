#include <errno.h>
#include <event2/buffer.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/tcp_stream_frame.h"
#include "test/unit/stream_fuzz.h"
#include "test/unit/unit.h"

static uint8_t body[TCP_STREAM_MAX_BODY + 1];

static void layout_is_fixed(UNUSED void **state)
{
    struct evbuffer *buffer = evbuffer_new();

    assert_int_equal(tcp_stream_frame_write(buffer, &(struct tcp_stream_message){0x102, 3, "abc"}),
                     0);
    assert_int_equal(evbuffer_get_length(buffer), 11);
    assert_memory_equal(evbuffer_pullup(buffer, -1), "BVSC\1\2\0\3abc", 11);
    evbuffer_free(buffer);
}

static void size_limit_is_exact(UNUSED void **state)
{
    struct evbuffer *buffer = evbuffer_new();
    struct tcp_stream_message message = {1, TCP_STREAM_MAX_BODY + 1, body};

    assert_int_equal(tcp_stream_frame_write(buffer, &message), EMSGSIZE);
    message.length--;
    assert_int_equal(tcp_stream_frame_write(buffer, &message), 0);
    assert_int_equal(tcp_stream_frame_read(buffer, &message, body), 0);
    assert_int_equal(message.length, TCP_STREAM_MAX_BODY);

    evbuffer_add(buffer, "BVSC\0\1\x40\1", TCP_STREAM_HEADER_SIZE);
    assert_int_equal(tcp_stream_frame_read(buffer, &message, body), EMSGSIZE);
    evbuffer_free(buffer);
}

static void every_split_and_truncation(UNUSED void **state)
{
    static const uint8_t frames[] = "BVSC\0\1\0\5helloBVSC\0\2\0\0";
    const size_t first = TCP_STREAM_HEADER_SIZE + 5, both = sizeof(frames) - 1;

    for (size_t size = 1; size <= both; size++) {
        for (size_t piece = 1; piece <= size; piece++) {
            struct parse_result result = parse_in_pieces(frames, size, piece);

            assert_int_equal(result.error, EAGAIN);
            assert_int_equal(result.frames, (size >= first) + (size == both));
        }
    }
    assert_int_equal(parse_in_pieces((const uint8_t *)"G", 1, 1).error, EPROTO);
}

static void random_frames_whole_and_then_damaged(UNUSED void **state)
{
    for (unsigned seed = 1; seed <= 2000; seed++) {
        struct evbuffer *buffer = evbuffer_new();

        srandom(seed);
        size_t frames = 1 + random() % 6;
        for (size_t i = 0; i < frames; i++) {
            struct tcp_stream_message message = {random(), random() % (1 << random() % 10), body};

            for (size_t at = 0; at < message.length; at++)
                body[at] = random();
            tcp_stream_frame_write(buffer, &message);
        }
        size_t size = evbuffer_get_length(buffer);
        uint8_t *bytes = evbuffer_pullup(buffer, -1);
        assert_int_equal(parse_in_pieces(bytes, size, 1 + random() % size).frames, frames);

        for (int i = 0; i < 4; i++) {
            size_t at = random() % size;

            bytes[at] = random();
            LLVMFuzzerTestOneInput(bytes, size);
        }
        evbuffer_free(buffer);
    }
}

static void corpus_replays(UNUSED void **state)
{
    glob_t paths;

    assert_int_equal(glob("stream_corpus/*", 0, NULL, &paths), 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        FILE *file = fopen(paths.gl_pathv[i], "rb");

        assert_non_null(file);
        LLVMFuzzerTestOneInput(body, fread(body, 1, sizeof(body), file));
        fclose(file);
    }
    globfree(&paths);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layout_is_fixed),
        cmocka_unit_test(size_limit_is_exact),
        cmocka_unit_test(every_split_and_truncation),
        cmocka_unit_test(random_frames_whole_and_then_damaged),
        cmocka_unit_test(corpus_replays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
