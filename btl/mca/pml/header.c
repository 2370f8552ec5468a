#include "btl/mca/pml/header.h"

/* Takes a part from the front of what is left. Returns NULL if that is too short. */
static const void *take(struct parsed *parsed, size_t size)
{
    const char *part = parsed->data;

    if (size > parsed->data_length)
        return NULL;
    parsed->data += size;
    parsed->data_length -= size;
    return part;
}

static bool take_name(struct parsed *parsed)
{
    parsed->name = take(parsed, sizeof *parsed->name);
    return parsed->name && parsed->name->version == HEADER_VERSION;
}

static bool take_envelope(struct parsed *parsed)
{
    parsed->envelope = take(parsed, sizeof *parsed->envelope);
    return parsed->envelope && envelope_is_valid(parsed->envelope) &&
           (!parsed->name || parsed->name->source == parsed->envelope->source);
}

static bool take_offer(struct parsed *parsed)
{
    const struct offer *offer = parsed->offer = take(parsed, sizeof *offer);

    if (!offer || !offer->send_key)
        return false;
    if (!offer->address)
        return offer->handle_size == 0 && parsed->data_length <= offer->length;
    return offer->length <= UINT64_MAX - offer->address &&
           offer->handle_size <= HEADER_MAX_HANDLE &&
           (parsed->handle = take(parsed, offer->handle_size)) && parsed->data_length == 0;
}

static bool take_answer(struct parsed *parsed)
{
    const struct answer *answer = parsed->answer = take(parsed, sizeof *answer);

    return answer && parsed->data_length == 0 && answer->from <= answer->to &&
           (answer->from == answer->to || answer->receive_key);
}

static bool take_fragment(struct parsed *parsed)
{
    parsed->fragment = take(parsed, sizeof *parsed->fragment);
    return parsed->fragment && parsed->data_length > 0 &&
           parsed->data_length <= UINT64_MAX - parsed->fragment->offset;
}

bool header_parse(enum header_kind kind, const void *bytes, size_t length, struct parsed *parsed)
{
    *parsed = (struct parsed){.data = bytes, .data_length = length};
    switch (kind) {
    case HEADER_EAGER:
        return take_envelope(parsed);
    case HEADER_OFFER:
        return take_envelope(parsed) && take_offer(parsed);
    case HEADER_NAMED_EAGER:
        return take_name(parsed) && take_envelope(parsed);
    case HEADER_NAMED_OFFER:
        return take_name(parsed) && take_envelope(parsed) && take_offer(parsed);
    case HEADER_CONTEXT:
        return take_name(parsed) && parsed->data_length == 0;
    case HEADER_ANSWER:
        return take_answer(parsed);
    case HEADER_FRAGMENT:
        return take_fragment(parsed);
    default:
        return false;
    }
}
