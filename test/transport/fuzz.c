/*
 * A libFuzzer target for the wire decoders and the parameter parsers; wire_test replays the corpus.
 *
 *   clang -I. -D_GNU_SOURCE -g -O1 -fsanitize=fuzzer,address,undefined -o fuzz \
 *       test/transport/fuzz.c btl/wire/wire.c common/{codec,config,log,openib,parse}.c
 *   mkdir found && ./fuzz -max_len=5000 -max_total_time=60 found test/transport/corpus
 */
#include "test/transport/fuzz.h"

#include <stdlib.h>
#include <string.h>

#include "btl/wire/wire.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

/* Decoding mirrors a path, so two round trips give the bytes back. */
static bool fuzz_packet(const uint8_t *data, size_t size)
{
    uint8_t bytes[WIRE_MAX_PACKET];
    struct packet packet;

    if (!wire_decode_packet(data, size, &packet))
        return false;
    require(packet.path.local_rail < MAX_RAILS && packet.from_rail.gid_count <= PORT_MAX_GIDS);
    require(wire_decode_packet(bytes, wire_encode_packet(&packet, bytes), &packet));
    require(wire_encode_packet(&packet, bytes) == size && memcmp(bytes, data, size) == 0);
    return true;
}

static bool fuzz_greeting(const uint8_t *data, size_t size)
{
    uint8_t bytes[WIRE_MAX_PRIVATE_DATA];
    struct packet packet;

    if (!wire_decode_private_data(data, size, &packet))
        return false;
    require(packet.path.local_rail < MAX_RAILS && packet.path.remote_rail < MAX_RAILS);
    require(wire_decode_private_data(bytes, wire_encode_private_data(&packet, bytes), &packet));

    size_t length = wire_encode_private_data(&packet, bytes);
    require(length <= size && memcmp(bytes, data, length) == 0);
    return true;
}

static bool fuzz_control(const uint8_t *data, size_t size)
{
    uint8_t bytes[WIRE_MAX_CONTROL];
    struct control control;

    if (size == 0 || !wire_decode_control(data[0], data + 1, size - 1, &control))
        return false;

    size_t length = size - 1 - control.data_length;
    require(wire_decode_control(data[0], bytes, wire_encode_control(&control, bytes), &control));
    require(wire_encode_control(&control, bytes) == length && memcmp(bytes, data + 1, length) == 0);
    return true;
}

static bool fuzz_address(const uint8_t *data, size_t size)
{
    uint8_t bytes[WIRE_MAX_ADDRESS];
    struct address *address = wire_decode_address(data, size);

    if (!address)
        return false;
    require(!strpbrk(address->host, "%\n\033") && address->rail_count <= MAX_RAILS);
    require(wire_encode_address(address, bytes) == size);
    free(address);
    return true;
}

/* The input is NAME=VALUE. */
static const char *look_up(void *setting, const char *name)
{
    size_t length = strlen(name);

    return strncmp(setting, name, length) == 0 && ((char *)setting)[length] == '='
               ? (char *)setting + length + 1
               : NULL;
}

static void count_notice(void *count, enum log_level level UNUSED, const char *text)
{
    require(!strpbrk(text, "\n\033"));
    ++*(unsigned *)count;
}

static bool fuzz_settings(const uint8_t *data, size_t size)
{
    char *setting = strndup((const char *)data, size);
    unsigned notices = 0;
    struct config config;
    bool valid = config_load(&config, look_up, setting,
                             &(struct log){.write = count_notice, .context = &notices});

    require(valid ? notices <= 1 : notices == 1);
    require(config.timeout <= 31 && config.if_include.count <= PARSE_MAX_ITEMS);
    free(setting);
    return valid;
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    static bool (*const targets[FUZZ_TARGETS])(const uint8_t *, size_t) = {
        fuzz_packet, fuzz_control, fuzz_address, fuzz_settings, fuzz_greeting};

    return size > 1 && targets[data[0] % FUZZ_TARGETS](data + 1, size - 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one(data, size);
    return 0;
}
