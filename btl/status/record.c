#include "btl/status/record.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/log.h"

enum { LONGEST_TEXT = HISTORY_TEXT_SIZE, ROOM_FOR_ITEM = 4 * KIB };

static void put(struct record *record, char byte)
{
    if (record->length < RECORD_SIZE)
        record->bytes[record->length++] = byte;
}

static void put_all(struct record *record, const char *text)
{
    while (*text)
        put(record, *text++);
}

static void put_quoted(struct record *record, const char *text)
{
    put(record, '"');
    for (size_t i = 0; i < LONGEST_TEXT && text[i]; i++) {
        if (text[i] == '"' || text[i] == '\\')
            put(record, '\\');
        put(record, text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    }
    put(record, '"');
}

static void begin_value(struct record *record, const char *name)
{
    if (record->has_sibling)
        put(record, ',');
    record->has_sibling = true;
    if (!name)
        return;
    put_quoted(record, name);
    put(record, ':');
}

void record_open(struct record *record, const char *name, char bracket)
{
    begin_value(record, name);
    put(record, bracket);
    record->has_sibling = false;
}

void record_close(struct record *record, char bracket)
{
    put(record, bracket);
    record->has_sibling = true;
}

void record_number(struct record *record, const char *name, uint64_t value)
{
    char digits[24];

    snprintf(digits, sizeof digits, "%" PRIu64, value);
    begin_value(record, name);
    put_all(record, digits);
}

void record_text(struct record *record, const char *name, const char *value)
{
    begin_value(record, name);
    put_quoted(record, value);
}

bool record_has_room(const struct record *record)
{
    return record->length + ROOM_FOR_ITEM <= RECORD_SIZE;
}

void record_start(struct record *record)
{
    record->length = RECORD_HEADER_SIZE;
    record->has_sibling = false;
    record_open(record, NULL, '{');
}

/* RFC 1950. A record is too short for the sums to overflow, so they are reduced only once. */
static uint32_t adler32(const char *bytes, size_t length)
{
    enum { MODULUS = 65521 };
    uint64_t low = 1, high = 0;

    for (size_t i = 0; i < length; i++) {
        low += (unsigned char)bytes[i];
        high += low;
    }
    return high % MODULUS << 16 | low % MODULUS;
}

void record_seal(struct record *record, uint64_t serial)
{
    record_number(record, "serial", serial);
    put_all(record, "}\n");

    size_t length = record->length - RECORD_HEADER_SIZE;
    int used =
        snprintf(record->bytes, RECORD_HEADER_SIZE, "btl-verbs-state %d %zu %08" PRIx32,
                 RECORD_VERSION, length, adler32(record->bytes + RECORD_HEADER_SIZE, length));
    memset(record->bytes + used, ' ', RECORD_HEADER_SIZE - used);
    record->bytes[RECORD_HEADER_SIZE - 1] = '\n';
}
