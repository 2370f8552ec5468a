/*
 * The lean PML's matcher, against one that follows the standard's words (MPI 4.1, section 3.5) with
 * two arrays. `match_test FIRST COUNT` runs other seeds.
 */
#include "unit.h"

#include <stdlib.h>
#include <string.h>

#include "btl/mca/pml/match.h"

enum { SOURCES = 4, STEPS = 600, NONE = -1 };

static long first_seed = 1, seed_count = 2000;

struct message {
    struct match_message match;
    bool has_come,
        is_pending; /* pending: it and all sent before it have come, and it is unmatched */
    long pending_since;
    int receive, real_receive;
};

struct receive {
    struct match_receive match;
    bool is_pending;
    int message, real_message;
};

static struct world {
    struct matcher *matcher;
    struct match_source sources[SOURCES];
    uint32_t next_sequence[SOURCES];
    struct message messages[STEPS]; /* in the order of sending */
    struct receive receives[STEPS]; /* in the order of posting */
    int message_count, receive_count;
    long clock, seed;
    unsigned random;
} world;

static struct {
    long unexpected, expected, overtakings, cancels, shortcuts;
} seen;

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : ({ fail_msg("seed %ld: %s", world.seed, #condition); }))

static int draw(int limit)
{
    return rand_r(&world.random) % limit;
}

/* Two tags of the program's, and two of collectives. */
static int draw_tag(void)
{
    return draw(4) ? draw(2) : -2 - draw(2);
}

/* A message fits a receive with its source and tag, unless the receive has a wildcard for them. */
static bool fits(int source, int tag, const struct match_message *message)
{
    return (source == MATCH_ANY || source == message->source) &&
           (tag == MATCH_ANY ? message->tag >= 0 : tag == message->tag);
}

/* A receive cannot get a sender's second message while its first fits too, and is pending. */
static int naive_find(int source, int tag)
{
    int found = NONE;

    for (int i = 0; i < world.message_count; i++) {
        const struct message *message = &world.messages[i];

        if (message->is_pending && fits(source, tag, &message->match) &&
            (found == NONE || message->pending_since < world.messages[found].pending_since))
            found = i;
    }
    return found;
}

static void naive_pair(int message, int receive)
{
    world.messages[message].is_pending = world.receives[receive].is_pending = false;
    world.messages[message].receive = receive;
    world.receives[receive].message = message;
}

/* A message cannot serve the second of two receives while the first fits too, and is pending. */
static void naive_arrive(int source)
{
    for (int i = 0; i < world.message_count; i++) {
        struct message *message = &world.messages[i];

        if (message->match.source != source || message->pending_since)
            continue;
        if (!message->has_come)
            return;
        message->pending_since = ++world.clock;
        message->is_pending = true;
        for (int j = 0; message->is_pending && j < world.receive_count; j++) {
            const struct receive *receive = &world.receives[j];

            if (receive->is_pending &&
                fits(receive->match.source, receive->match.tag, &message->match))
                naive_pair(i, j);
        }
    }
}

static int index_of(const struct match_message *message)
{
    return message ? (int)((const struct message *)message - world.messages) : NONE;
}

static void real_pair(struct match_message *message, struct match_receive *receive)
{
    ((struct message *)message)->real_receive = (int)((struct receive *)receive - world.receives);
    ((struct receive *)receive)->real_message = index_of(message);
}

static void real_arrive(struct match_message *message)
{
    struct match_source *source = &world.sources[message->source];

    if (!match_is_due(source, message->sequence)) {
        seen.overtakings++;
        CHECK(match_defer(source, message));
        return;
    }
    for (; message; message = match_take_due(source)) {
        bool is_usual = match_first_fits(world.matcher, source, message->tag) && draw(2);
        struct match_receive *receive = is_usual
                                            ? match_arrive_at_first(source)
                                            : match_arrive(world.matcher, source, message->tag);

        seen.shortcuts += is_usual;
        seen.expected += !!receive;
        if (receive)
            real_pair(message, receive);
        else
            match_keep(world.matcher, message);
    }
}

static void send_one(void)
{
    int source = draw(SOURCES);

    world.messages[world.message_count++] = (struct message){
        {.source = source, .tag = draw_tag(), .sequence = world.next_sequence[source]++},
        .receive = NONE,
        .real_receive = NONE};
}

/* Mostly the oldest message on its way, but any may overtake. */
static void deliver_one(void)
{
    for (int i = 0; i < world.message_count; i++) {
        struct message *message = &world.messages[i];

        if (message->has_come || !draw(3))
            continue;
        message->has_come = true;
        naive_arrive(message->match.source);
        real_arrive(&message->match);
        return;
    }
}

static void post_one(int source, int tag)
{
    int index = world.receive_count++, wanted = naive_find(source, tag);
    struct receive *receive = &world.receives[index];
    struct match_message *message = NULL;

    *receive = (struct receive){{.source = source, .tag = tag}, true, NONE, NONE};
    if (wanted != NONE)
        naive_pair(wanted, index);
    if (source != MATCH_ANY && TAILQ_EMPTY(&world.sources[source].unexpected) && draw(2))
        match_append(world.matcher, &world.sources[source].posted, &receive->match);
    else if ((message = match_post(world.matcher, &receive->match)))
        real_pair(message, &receive->match);
    seen.unexpected += !!message;
}

static void cancel_one(void)
{
    if (world.receive_count == 0)
        return;

    struct receive *receive = &world.receives[draw(world.receive_count)];
    CHECK(match_cancel(world.matcher, &receive->match) == receive->is_pending);
    seen.cancels += receive->is_pending;
    receive->is_pending = false;
}

/* As a blocking probe does: if nothing is there, it looks again after some more have come. */
static void probe(int source, int tag)
{
    struct match_message *found = match_find(world.matcher, source, tag);

    if (!found) {
        uint64_t kept = world.matcher->messages_kept;

        CHECK(naive_find(source, tag) == NONE);
        for (int i = draw(4); i > 0; i--)
            deliver_one();
        found = match_find_since(world.matcher, source, tag, kept);
    }
    CHECK(index_of(found) == naive_find(source, tag));
    if (found && draw(2)) {
        match_remove(world.matcher, found);
        ((struct message *)found)->is_pending = false;
    }
}

/* The sequence numbers start just before they wrap. */
static void start_world(long seed)
{
    world = (struct world){.seed = seed, .random = seed};
    world.matcher = test_calloc(1, sizeof *world.matcher + SOURCES * sizeof(void *));
    matcher_init(world.matcher, SOURCES);
    for (int i = 0; i < SOURCES; i++) {
        world.matcher->sources[i] = &world.sources[i];
        match_source_init(&world.sources[i]);
        world.sources[i].next_sequence = world.next_sequence[i] = UINT32_MAX - draw(40);
    }
}

/* Seeds differ in their share of receives and of wildcards, so that each queue grows long. */
static void run_seed(long seed)
{
    start_world(seed);

    int posts = 1 + draw(6), wildcards = draw(4);
    for (int step = 0; step < STEPS; step++) {
        int choice = draw(10 + posts), tag = draw(4) ? draw_tag() : MATCH_ANY;
        int source = draw(6) < wildcards ? MATCH_ANY : draw(SOURCES);

        if (choice < 4)
            send_one();
        else if (choice < 8)
            deliver_one();
        else if (choice == 8)
            probe(source, tag);
        else if (choice == 9)
            cancel_one();
        else
            post_one(source, tag);
    }
    for (int i = 0; i < world.message_count; i++)
        CHECK(world.messages[i].real_receive == world.messages[i].receive);
    for (int i = 0; i < world.receive_count; i++)
        CHECK(world.receives[i].real_message == world.receives[i].message);
    test_free(world.matcher);
}

static void it_pairs_as_the_standard_does(void **state UNUSED)
{
    for (long seed = first_seed; seed < first_seed + seed_count; seed++)
        run_seed(seed);
    assert_true(seen.unexpected && seen.expected && seen.overtakings && seen.cancels &&
                seen.shortcuts);
}

static void a_repeated_sequence_number_is_refused(void **state UNUSED)
{
    struct match_source source;
    struct match_message first = {.sequence = 7}, again = first, past = {.sequence = 4};

    match_source_init(&source);
    source.next_sequence = 5;
    assert_true(match_defer(&source, &first));
    assert_false(match_defer(&source, &again));
    assert_false(match_defer(&source, &past));
    assert_null(match_take_due(&source));
    source.next_sequence = 7;
    assert_ptr_equal(match_take_due(&source), &first);
    assert_true(TAILQ_EMPTY(&source.deferred));
}

/* A search that passed through another source's entries would follow their ruined links. */
static void other_sources_are_never_looked_at(void **state UNUSED)
{
    struct match_message others[3] = {{.source = 1}, {.source = 1}, {.source = 1}};
    struct match_message ours = {.source = 0};
    struct match_receive theirs = {.source = 2}, receive = {.source = 0};

    start_world(1);
    for (size_t i = 0; i < ARRAY_LENGTH(others); i++)
        match_keep(world.matcher, &others[i]);
    match_keep(world.matcher, &ours);
    assert_null(match_post(world.matcher, &theirs));
    memset(others, 0xff, 2 * sizeof *others);
    memset(&theirs, 0xff, sizeof theirs);

    assert_ptr_equal(match_post(world.matcher, &receive), &ours);
    assert_null(match_post(world.matcher, &receive));
    assert_ptr_equal(match_arrive(world.matcher, &world.sources[0], 0), &receive);
    test_free(world.matcher);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_pairs_as_the_standard_does),
        cmocka_unit_test(a_repeated_sequence_number_is_refused),
        cmocka_unit_test(other_sources_are_never_looked_at),
    };

    if (argc == 3) {
        first_seed = strtol(argv[1], NULL, 10);
        seed_count = strtol(argv[2], NULL, 10);
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
