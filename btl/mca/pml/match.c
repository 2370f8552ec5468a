#include "btl/mca/pml/match.h"

void matcher_init(struct matcher *matcher, uint32_t size)
{
    TAILQ_INIT(&matcher->wildcards);
    TAILQ_INIT(&matcher->unexpected);
    matcher->size = size;
}

void match_source_init(struct match_source *source)
{
    TAILQ_INIT(&source->posted);
    TAILQ_INIT(&source->unexpected);
    TAILQ_INIT(&source->deferred);
    source->next_sequence = 0;
}

/* Sequence numbers wrap. */
static int32_t distance(uint32_t from, uint32_t to)
{
    return (int32_t)(to - from);
}

/* Messages come nearly in order, so the search starts at the end. */
bool match_defer(struct match_source *source, struct match_message *message)
{
    struct match_message *before = TAILQ_LAST(&source->deferred, match_messages);

    while (before && distance(before->sequence, message->sequence) < 0)
        before = TAILQ_PREV(before, match_messages, of_source);
    if (distance(source->next_sequence, message->sequence) < 0 ||
        (before && before->sequence == message->sequence))
        return false;
    if (before)
        TAILQ_INSERT_AFTER(&source->deferred, before, message, of_source);
    else
        TAILQ_INSERT_HEAD(&source->deferred, message, of_source);
    return true;
}

struct match_message *match_take_due(struct match_source *source)
{
    struct match_message *first = TAILQ_FIRST(&source->deferred);

    if (!first || !match_is_due(source, first->sequence))
        return NULL;
    TAILQ_REMOVE(&source->deferred, first, of_source);
    return first;
}

static bool tag_fits(int wanted, int tag)
{
    return wanted == tag || (wanted == MATCH_ANY && tag >= 0);
}

struct match_receive *match_search(struct matcher *matcher, struct match_source *source, int tag)
{
    struct match_receive *named, *wildcard;

    TAILQ_FOREACH (named, &source->posted, entry)
        if (tag_fits(named->tag, tag))
            break;
    TAILQ_FOREACH (wildcard, &matcher->wildcards, entry) {
        if (named && named->wildcards_before <= wildcard->wildcards_before)
            break;
        if (tag_fits(wildcard->tag, tag))
            return match_unlink(&matcher->wildcards, wildcard);
    }
    return named ? match_unlink(&source->posted, named) : NULL;
}

void match_keep(struct matcher *matcher, struct match_message *message)
{
    message->number = ++matcher->messages_kept;
    TAILQ_INSERT_TAIL(&matcher->sources[message->source]->unexpected, message, of_source);
    TAILQ_INSERT_TAIL(&matcher->unexpected, message, of_all);
}

struct match_message *match_find(struct matcher *matcher, int source, int tag)
{
    struct match_message *message = NULL;

    if (source == MATCH_ANY) {
        TAILQ_FOREACH (message, &matcher->unexpected, of_all)
            if (tag_fits(tag, message->tag))
                break;
    } else if (matcher->sources[source]) {
        TAILQ_FOREACH (message, &matcher->sources[source]->unexpected, of_source)
            if (tag_fits(tag, message->tag))
                break;
    }
    return message;
}

struct match_message *match_find_since(struct matcher *matcher, int source, int tag, uint64_t seen)
{
    struct match_message *oldest = NULL;

    for (struct match_message *message = TAILQ_LAST(&matcher->unexpected, match_messages);
         message && message->number > seen; message = TAILQ_PREV(message, match_messages, of_all))
        if ((source == MATCH_ANY || source == message->source) && tag_fits(tag, message->tag))
            oldest = message;
    return oldest;
}

void match_remove(struct matcher *matcher, struct match_message *message)
{
    TAILQ_REMOVE(&matcher->sources[message->source]->unexpected, message, of_source);
    TAILQ_REMOVE(&matcher->unexpected, message, of_all);
}

static struct match_receives *queue_of(struct matcher *matcher, const struct match_receive *receive)
{
    return receive->source == MATCH_ANY ? &matcher->wildcards
                                        : &matcher->sources[receive->source]->posted;
}

struct match_message *match_post(struct matcher *matcher, struct match_receive *receive)
{
    struct match_message *message = match_find(matcher, receive->source, receive->tag);

    if (message) {
        match_remove(matcher, message);
        receive->entry.tqe_prev = NULL;
    } else {
        match_append(matcher, queue_of(matcher, receive), receive);
        matcher->wildcards_posted += receive->source == MATCH_ANY;
    }
    return message;
}

bool match_cancel(struct matcher *matcher, struct match_receive *receive)
{
    return receive->entry.tqe_prev && match_unlink(queue_of(matcher, receive), receive);
}
