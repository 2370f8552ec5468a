#include "common/codec.h"

#include <endian.h>
#include <string.h>

#include "common/assert.h"

void codec_bytes(struct codec *codec, void *field, size_t size)
{
    codec_require(codec, size <= codec->size - codec->at);
    if (codec->failed) {
        if (codec_is_decoding(codec))
            memset(field, 0, size);
        return;
    }
    if (codec->output)
        memcpy(codec->output + codec->at, field, size);
    else if (codec->input)
        memcpy(field, codec->input + codec->at, size);
    codec->at += size;
}

uint64_t codec_number(struct codec *codec, uint64_t value, size_t size)
{
    uint64_t word = codec_is_decoding(codec) ? 0 : value;

    ASSERT(size <= sizeof word);
    word = codec->is_big_endian ? htobe64(word) : htole64(word);
    codec_bytes(codec, (char *)&word + (codec->is_big_endian ? sizeof word - size : 0), size);
    return codec->is_big_endian ? be64toh(word) : le64toh(word);
}

uint64_t codec_between(struct codec *codec, uint64_t value, size_t size, uint64_t least,
                       uint64_t most)
{
    value = codec_number(codec, value, size);
    codec_require(codec, value >= least && value <= most);
    return codec->failed ? least : value;
}
