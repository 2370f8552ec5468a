/*
 * Writes or reads a sequence of fields. A layout is written once, as a function over a codec that
 * serves both directions. After the first field that does not fit or is out of range, the codec has
 * failed: later fields read as zeros, so the caller needs only one check, at the end.
 */
#ifndef COMMON_CODEC_H
#define COMMON_CODEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct codec {
    const uint8_t *input; /* when decoding */
    uint8_t *output;      /* when encoding */
    size_t at, size;
    bool is_big_endian; /* numbers are little-endian unless this is set */
    bool failed;
};

static inline struct codec codec_encoder(void *bytes, size_t size)
{
    return (struct codec){.output = bytes, .size = size};
}

static inline struct codec codec_decoder(const void *bytes, size_t length)
{
    return (struct codec){.input = bytes, .size = length};
}

static inline bool codec_is_decoding(const struct codec *codec)
{
    return !codec->output;
}

static inline void codec_require(struct codec *codec, bool condition)
{
    codec->failed |= !condition;
}

/* Whether a decoder has read exactly what it was given, and found it valid. */
static inline bool codec_is_complete(const struct codec *codec)
{
    return !codec->failed && codec->at == codec->size;
}

void codec_bytes(struct codec *codec, void *field, size_t size);
/* An unsigned number of `size` bytes, at most 8. Returns the value written or read. */
uint64_t codec_number(struct codec *codec, uint64_t value, size_t size);
/* The same, within bounds. A failed codec returns `least`, so the result is safe as an index. */
uint64_t codec_between(struct codec *codec, uint64_t value, size_t size, uint64_t least,
                       uint64_t most);

/* For a field that is as wide in memory as on the wire. */
#define CODEC_FIELD(codec, field) ((field) = codec_number((codec), (field), sizeof(field)))
#define CODEC_FIELD_BETWEEN(codec, field, least, most)                                             \
    ((field) = codec_between((codec), (field), sizeof(field), (least), (most)))

#endif
