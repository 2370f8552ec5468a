/* The bytes of the lean PML's headers, and what the parser makes of damaged ones. */
#include "unit.h"

#include <stdlib.h>
#include <string.h>

#include "btl/mca/pml/header.h"

#define NAME "\x11\0\0\0\0\0\0\0\x12\0\0\0\0\0\0\0\3\0\0\0\x09\0\1\0"
#define ENVELOPE "\1\0\2\0\3\0\0\0\xfc\xff\xff\xff\5\0\0\0"
#define WORD(low) low "\0\0\0\0\0\0\0"

struct sample {
    enum header_kind kind;
    const char *bytes;
    size_t length, shortest;
};

#define SAMPLE(kind, bytes, shortest) ((struct sample){kind, bytes, sizeof(bytes) - 1, shortest})

enum { EAGER, OFFER, OFFER_FOR_GET, NAMED_EAGER, NAMED_OFFER, CONTEXT, ANSWER, FRAGMENT, SAMPLES };

static struct sample sample_of(int index)
{
    const struct sample samples[SAMPLES] = {
        SAMPLE(HEADER_EAGER, ENVELOPE "data", 16),
        SAMPLE(HEADER_OFFER, ENVELOPE WORD("\6") WORD("\7") WORD("\0") WORD("\0") "data", 48),
        SAMPLE(HEADER_OFFER, ENVELOPE WORD("\6") WORD("\7") WORD("\x08") WORD("\4") "rkey", 52),
        SAMPLE(HEADER_NAMED_EAGER, NAME ENVELOPE "data", 40),
        SAMPLE(HEADER_NAMED_OFFER, NAME ENVELOPE WORD("\6") WORD("\7") WORD("\0") WORD("\0"), 72),
        SAMPLE(HEADER_CONTEXT, NAME, 24),
        SAMPLE(HEADER_ANSWER, WORD("\1") WORD("\2") WORD("\3") WORD("\4"), 32),
        SAMPLE(HEADER_FRAGMENT, WORD("\1") WORD("\2") "data", 17),
    };

    return samples[index];
}

/* In a block of just that length, so that AddressSanitizer sees a read past the end. */
static char *copy_of(struct sample sample, size_t length)
{
    static char *block;

    free(block);
    block = calloc(1, MAX(length, 1));
    assert_non_null(block);
    return memcpy(block, sample.bytes, MIN(length, sample.length));
}

static struct parsed parse_sample(int index)
{
    struct sample sample = sample_of(index);
    struct parsed parsed;

    assert_true(header_parse(sample.kind, copy_of(sample, sample.length), sample.length, &parsed));
    return parsed;
}

static void each_kind_has_the_documented_bytes(void **state UNUSED)
{
    const struct envelope envelope = {
        .version = HEADER_VERSION, .context = 2, .source = 3, .tag = -4, .sequence = 5};
    const struct comm_name name = {
        .id = {0x11, 0x12}, .source = 3, .context = 9, .version = HEADER_VERSION};
    const struct offer offer = {.send_key = 6, .length = 7, .address = 8, .handle_size = 4};
    const struct answer answer = {.send_key = 1, .receive_key = 2, .from = 3, .to = 4};
    const struct fragment fragment = {.receive_key = 1, .offset = 2};
    struct parsed parsed = parse_sample(NAMED_EAGER);

    assert_memory_equal(parsed.name, &name, sizeof name);
    assert_memory_equal(parsed.envelope, &envelope, sizeof envelope);
    assert_memory_equal(parsed.data, "data", 4);
    assert_int_equal(parsed_length(&parsed), 4);

    parsed = parse_sample(OFFER_FOR_GET);
    assert_memory_equal(parsed.offer, &offer, sizeof offer);
    assert_memory_equal(parsed.handle, "rkey", 4);
    assert_int_equal(parsed.data_length, 0);
    assert_int_equal(parsed_length(&parsed), 7);

    assert_int_equal(parse_sample(OFFER).data_length, 4);
    assert_memory_equal(parse_sample(ANSWER).answer, &answer, sizeof answer);
    assert_memory_equal(parse_sample(FRAGMENT).fragment, &fragment, sizeof fragment);
}

static void a_short_header_is_refused(void **state UNUSED)
{
    for (int i = 0; i < SAMPLES; i++) {
        struct sample sample = sample_of(i);
        struct parsed parsed;

        for (size_t length = 0; length <= sample.length; length++)
            assert_int_equal(header_parse(sample.kind, copy_of(sample, length), length, &parsed),
                             length >= sample.shortest);
    }
}

static void an_impossible_field_is_refused(void **state UNUSED)
{
    static const struct {
        int sample, at, count, value, added;
    } damages[] = {
        {EAGER, 0, 1, 2, 0},             /* another version */
        {CONTEXT, 22, 1, 2, 0},          /* the same, in a name */
        {EAGER, 8, 1, 0xff, 0},          /* the wildcard for a tag */
        {NAMED_EAGER, 16, 1, 4, 0},      /* two sources */
        {OFFER, 16, 1, 0, 0},            /* no key */
        {OFFER, 24, 1, 3, 0},            /* more data than the message has */
        {OFFER, 40, 1, 4, 0},            /* a handle without an address */
        {OFFER_FOR_GET, 32, 8, 0xff, 0}, /* a range that wraps */
        {OFFER_FOR_GET, 41, 1, 1, 256},  /* too long a handle */
        {OFFER_FOR_GET, 0, 0, 0, 1},     /* data after a handle */
        {CONTEXT, 0, 0, 0, 1},           /* data after a context */
        {ANSWER, 0, 0, 0, 1},            /* data after an answer */
        {ANSWER, 16, 1, 5, 0},           /* a range that runs backwards */
        {ANSWER, 8, 1, 0, 0},            /* a range without a key */
        {FRAGMENT, 8, 8, 0xff, 0},       /* an offset that wraps */
    };
    struct parsed parsed;

    for (size_t i = 0; i < ARRAY_LENGTH(damages); i++) {
        struct sample sample = sample_of(damages[i].sample);
        size_t length = sample.length + damages[i].added;
        char *bytes = copy_of(sample, length);

        memset(bytes + damages[i].at, damages[i].value, damages[i].count);
        if (header_parse(sample.kind, bytes, length, &parsed))
            fail_msg("damage %zu was accepted", i);
    }
    assert_false(header_parse(HEADER_KINDS, copy_of(sample_of(EAGER), 16), 16, &parsed));
}

static void what_is_accepted_lies_within_the_message(void **state UNUSED)
{
    unsigned random = 1, accepted = 0;

    for (int round = 0; round < 200000; round++) {
        struct sample sample = sample_of(round % SAMPLES);
        size_t length = 1 + rand_r(&random) % (sample.length + 8);
        char *bytes = copy_of(sample, length);
        struct parsed parsed;

        for (int i = rand_r(&random) % 4; i > 0; i--)
            bytes[rand_r(&random) % length] = (char)rand_r(&random);
        if (!header_parse(rand_r(&random) % HEADER_KINDS, bytes, length, &parsed))
            continue;
        accepted++;
        assert_true(parsed.data > bytes && parsed.data + parsed.data_length == bytes + length);
        assert_true(parsed.data_length <= parsed_length(&parsed));
        if (parsed.handle)
            assert_true(parsed.offer &&
                        (const char *)parsed.handle + parsed.offer->handle_size == parsed.data);
    }
    assert_true(accepted > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_has_the_documented_bytes),
        cmocka_unit_test(a_short_header_is_refused),
        cmocka_unit_test(an_impossible_field_is_refused),
        cmocka_unit_test(what_is_accepted_lies_within_the_message),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
