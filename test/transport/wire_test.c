/* The wire format's bytes, and what the decoders make of damaged ones. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "btl/wire/wire.h"
#include "test/transport/fuzz.h"

static void a_request_has_the_documented_bytes(void **state UNUSED)
{
    const struct packet packet = {
        .type = PACKET_REQUEST,
        .to_nonce = 0x1112131415161718,
        .from_nonce = 2,
        .from_name = 3,
        .path = {1, 2, 3, GID_V2_IPV4, 4, {.raw = {0xaa}}, {.raw = {0xbb}}},
        .from_rail = {5, 0x010203, 6, 7, 0x0809, 2, IBV_MTU_1024, 1, .flags = RAIL_WORKS,
                      .window = 24, .bond_members = 2},
        .params = {10, 11, 12, 13, 14, IBV_MTU_4096, .max_reads = 16},
    };
    static const char expected[] =
        "bvrb\2\3"
        "\x18\x17\x16\x15\x14\x13\x12\x11\2\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0"
        "\1\2\4\3\1\xaa\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
        "\xbb\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
        "\5\0\0\0\3\2\1\0\6\0\0\0\7\0\0\0\x09\x08\2\3\1\1\x18\2\0"
        "\x0a\0\0\0\x0b\0\0\0\x0c\0\0\0\x0d\0\0\0\x0e\0\0\0\5\x10\0\0";
    uint8_t bytes[WIRE_MAX_PACKET];
    struct packet decoded;

    assert_int_equal(wire_encode_packet(&packet, bytes), sizeof expected - 1);
    assert_memory_equal(bytes, expected, sizeof expected - 1);
    assert_true(wire_decode_packet(bytes, sizeof expected - 1, &decoded));
    assert_int_equal(decoded.path.local_rail, 2);
    assert_int_equal(decoded.path.local_gid.raw[0], 0xbb);
    assert_int_equal(sizeof(struct trailer), 16);
    assert_int_equal(sizeof(struct region_handle), 80);
}

static void the_largest_of_each_kind_fits(void **state UNUSED)
{
    struct rail_address rail = {.megabits = 1,
                                .max_message = 1,
                                .mtu = IBV_MTU_256,
                                .gid_count = PORT_MAX_GIDS,
                                .window = 1};
    struct packet packet = {.type = PACKET_ACCEPT,
                            .from_rail = rail,
                            .params = {.epoch = 1, .mtu = IBV_MTU_256, .is_xrc = 1}};
    struct address *address = calloc(1, sizeof *address + MAX_RAILS * sizeof *address->rails);
    uint8_t bytes[WIRE_MAX_ADDRESS];

    assert_true(wire_decode_packet(bytes, wire_encode_packet(&packet, bytes), &packet));
    assert_in_range(wire_encode_private_data(&packet, bytes), 1, 56);
    packet.params.flush_mr = (struct flush_address){UINT64_MAX, UINT32_MAX};
    assert_true(wire_decode_private_data(bytes, wire_encode_private_data(&packet, bytes), &packet));
    assert_int_equal(packet.params.flush_mr.key, UINT32_MAX);
    rail.flags = RAIL_RDMACM;

    struct control control = {.type = CONTROL_ADDRESS, .address = {0, rail}};
    assert_true(
        wire_decode_control(control.type, bytes, wire_encode_control(&control, bytes), &control));
    control = (struct control){.type = CONTROL_ATOMIC_QP_REQUEST,
                               .atomic_qp = {.mtu = IBV_MTU_256, .depth = 1, .path_count = 2}};
    assert_true(
        wire_decode_control(control.type, bytes, wire_encode_control(&control, bytes), &control));
    *address = (struct address){.receive_size = KIB, .rail_count = MAX_RAILS};
    memset(address->host, 'h', sizeof address->host - 1);
    for (unsigned i = 0; i < MAX_RAILS; i++) {
        address->rails[i].address = rail;
        memset(address->rails[i].name, 'n', sizeof address->rails[i].name - 1);
    }

    struct address *decoded = wire_decode_address(bytes, wire_encode_address(address, bytes));
    assert_non_null(decoded);
    assert_string_equal(decoded->rails[MAX_RAILS - 1].name, address->rails[0].name);
    free(decoded);
    free(address);
}

/* On the heap and exactly that long, so that a sanitizer sees any read past the end. */
static bool try_input(const uint8_t *data, size_t size)
{
    uint8_t *copy = memcpy(malloc(MAX(size, 1)), data, size);
    bool accepted = fuzz_one(copy, size);

    free(copy);
    return accepted;
}

static void try_damaged_copies(const uint8_t *sound, size_t size)
{
    bool has_fixed_length =
        sound[0] % FUZZ_TARGETS == FUZZ_PACKET || sound[0] % FUZZ_TARGETS == FUZZ_ADDRESS;
    uint8_t damaged[WIRE_MAX_ADDRESS];

    for (size_t length = 0; length < size; length++)
        assert_false(try_input(sound, length) && has_fixed_length);
    for (int round = 0; round < 3000; round++) {
        memcpy(damaged, sound, size);
        for (int changes = 1 + round % 3; changes > 0; changes--)
            damaged[lrand48() % size] = lrand48();
        try_input(damaged, size);
    }
}

static void the_corpus_is_sound_and_damage_to_it_is_safe(void **state UNUSED)
{
    unsigned targets_seen = 0;
    glob_t files;

    srand48(1);
    assert_int_equal(glob("corpus/*", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        uint8_t data[WIRE_MAX_ADDRESS];
        FILE *file = fopen(files.gl_pathv[i], "rb");

        assert_non_null(file);

        size_t size = fread(data, 1, sizeof data, file);
        fclose(file);
        if (!try_input(data, size))
            fail_msg("%s was refused", files.gl_pathv[i]);
        targets_seen |= 1u << data[0] % FUZZ_TARGETS;
        try_damaged_copies(data, size);
    }
    globfree(&files);
    assert_int_equal(targets_seen, (1 << FUZZ_TARGETS) - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_has_the_documented_bytes),
        cmocka_unit_test(the_largest_of_each_kind_fits),
        cmocka_unit_test(the_corpus_is_sound_and_damage_to_it_is_safe),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
