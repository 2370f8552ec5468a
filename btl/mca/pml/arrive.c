/* From a BTL's callback to a receive or a queue, and the queues of communicators that come and go.
 */
#include "btl/mca/pml/calls.h"

#include "btl/mca/pml/message.h"
#include "btl/mca/pml/rendezvous.h"

/* Messages that have come before their communicator. */
static struct match_messages homeless = TAILQ_HEAD_INITIALIZER(homeless);

static struct message *copy_for_matching(const struct arrival *arrival,
                                         const struct envelope *envelope, struct peer *peer)
{
    struct message *message = message_copy(arrival);

    message->peer = peer;
    message->match.source = peer->rank;
    message->match.tag = envelope->tag;
    message->match.sequence = envelope->sequence;
    return message;
}

static struct receive *receive_of(struct match_receive *match)
{
    return match ? CONTAINER_OF(match, struct receive, match) : NULL;
}

static _Noreturn void fail_for_stray(void)
{
    lean_abort("a message does not belong to its communicator. The program may have freed an "
               "earlier one without receiving all its messages.");
}

/* With the lock held, as is the next. Returns NULL if the communicator does not exist. */
static struct peer *find_sender(ompi_communicator_t *comm, uint32_t source)
{
    if (!comm)
        return NULL;
    if (source >= comm_matcher(comm)->size)
        fail_for_stray();
    return comm_peer(comm, (int)source);
}

static struct peer *find_named_sender(const struct comm_name *name)
{
    struct peer *peer = find_sender(comm_by_name(name), name->source);

    if (peer)
        peer_learn_context(peer, name->context);
    return peer;
}

/* With the lock held. Moves the messages that have found a receive to `matched`. */
static void match_deferred(struct matcher *matcher, struct peer *peer,
                           struct match_messages *matched)
{
    struct match_message *due;

    while ((due = match_take_due(&peer->match))) {
        struct message *message = (struct message *)due;

        if ((message->receive = receive_of(match_arrive(matcher, &peer->match, due->tag))))
            TAILQ_INSERT_TAIL(matched, due, of_all);
        else
            match_keep(matcher, due);
    }
}

/*
 * With the lock held, which is dropped. All matching comes first: the first receive that completes
 * may take the communicator with it.
 */
static void match_and_deliver(const struct arrival *arrival, const struct parsed *parsed,
                              struct peer *peer)
{
    const struct envelope *envelope = parsed->envelope;
    struct matcher *matcher = matcher_if_used(peer->comm);
    struct match_messages matched = TAILQ_HEAD_INITIALIZER(matched);
    struct receive *receive = NULL;

    if (!match_is_due(&peer->match, envelope->sequence)) {
        lean_count(COUNT_OUT_OF_ORDER);
        if (!match_defer(&peer->match, &copy_for_matching(arrival, envelope, peer)->match))
            fail_for_stray();
    } else if (!(receive = receive_of(match_arrive(matcher, &peer->match, envelope->tag)))) {
        lean_count(COUNT_UNEXPECTED);
        match_keep(matcher, &copy_for_matching(arrival, envelope, peer)->match);
    }
    if (!TAILQ_EMPTY(&peer->match.deferred))
        match_deferred(matcher, peer, &matched);
    lean_unlock();

    if (receive)
        arrival_deliver(arrival, parsed, peer, receive);
    for (struct match_message *each = TAILQ_FIRST(&matched), *next; each; each = next) {
        next = TAILQ_NEXT(each, of_all);
        message_deliver((struct message *)each, ((struct message *)each)->receive);
    }
}

static void take_matchable(const struct arrival *arrival, const struct parsed *parsed)
{
    const struct envelope *envelope = parsed->envelope;

    lean_lock();
    struct peer *peer = parsed->name ? find_named_sender(parsed->name)
                                     : find_sender(comms[envelope->context], envelope->source);
    if (!peer) {
        struct message *message = message_copy(arrival);

        lean_count(COUNT_BEFORE_COMM);
        TAILQ_INSERT_TAIL(&homeless, &message->match, of_all);
        lean_unlock();
        return;
    }
    /* The communicator stays meanwhile, as this message has yet to be received on it. */
    if (parsed->name && !LOAD_ACQUIRE(peer->is_told)) {
        lean_unlock();
        peer_tell_context(peer);
        lean_lock();
    }
    match_and_deliver(arrival, parsed, peer);
}

static void take(const struct arrival *arrival)
{
    struct parsed parsed;

    arrival_parse(arrival, &parsed);
    if (parsed.envelope) {
        take_matchable(arrival, &parsed);
    } else if (parsed.answer) {
        push_take_answer(parsed.answer);
    } else if (parsed.fragment) {
        pull_take_fragment(&parsed);
    } else {
        /* A context, for a communicator that we may have freed since. */
        lean_lock();
        find_named_sender(parsed.name);
        lean_unlock();
    }
}

static NOINLINE void take_segments(const mca_btl_base_module_t *btl, enum header_kind kind,
                                   const mca_btl_base_segment_t *segments, size_t count)
{
    if (lean.is_ending)
        return;
    if (count != 1)
        lean_abort("btl/%s delivers messages in pieces. Pass --mca pml ob1.",
                   btl->btl_component->btl_version.mca_component_name);
    take(&(struct arrival){btl, segments->seg_addr.pval, segments->seg_len, kind});
}

static void arrive(ARRIVAL_PARAMETERS)
{
    take_segments(btl, ARRIVAL_TAG - ROUTE_FIRST_TAG, descriptor->des_segments,
                  descriptor->des_segment_count);
}

static NOINLINE void copy_and_complete(struct receive *receive, const void *from, size_t length)
{
    if (length > 0)
        memcpy(receive->data.base, from, length);
    receive_complete(receive);
}

/* The usual case: one thread, and plain data for the oldest receive. Every call is a tail call. */
static ALWAYS_INLINE bool deliver_at_once(const struct envelope *envelope, size_t length)
{
    const ompi_communicator_t *comm = comms[envelope->context];

    if (unlikely(!envelope_is_valid(envelope) || !comm))
        return false;

    const struct matcher *matcher = matcher_if_used(comm);
    struct peer *peer = peer_if_used(matcher, envelope->source);
    if (unlikely(!peer || !match_is_due(&peer->match, envelope->sequence) ||
                 !TAILQ_EMPTY(&peer->match.deferred) ||
                 !match_first_fits(matcher, &peer->match, envelope->tag)))
        return false;

    struct receive *receive = receive_of(TAILQ_FIRST(&peer->match.posted));
    if (unlikely(receive->data.convertor || length > receive->data.size))
        return false;
    match_arrive_at_first(&peer->match);
    status_set(receive->status, (int)envelope->source, envelope->tag, length);

    const char *from = (const char *)(envelope + 1);
    char *to = receive->data.base;
    if (length < 8 || length > 16) {
        copy_and_complete(receive, from, length);
        return true;
    }
    memcpy(to, from, 8);
    memcpy(to + length - 8, from + length - 8, 8);
    receive_complete(receive);
    return true;
}

static void arrive_eager(ARRIVAL_PARAMETERS)
{
    const mca_btl_base_segment_t *segment = descriptor->des_segments;

    if (unlikely(
            opal_using_threads() || descriptor->des_segment_count != 1 ||
            segment->seg_len < sizeof(struct envelope) ||
            !deliver_at_once(segment->seg_addr.pval, segment->seg_len - sizeof(struct envelope))))
        take_segments(btl, HEADER_EAGER, segment, descriptor->des_segment_count);
}

static void arrive_from_ob1(void)
{
    lean_abort("a peer uses pml/ob1. Jobs that connect to each other must use the same PML.");
}

int arrivals_register(void)
{
    int status = OMPI_SUCCESS;

    for (int tag = MCA_BTL_TAG_PML; !status && tag < ROUTE_FIRST_TAG + HEADER_KINDS; tag++) {
        mca_btl_base_module_recv_cb_fn_t callback = arrive;

        if (tag < ROUTE_FIRST_TAG)
            callback = (mca_btl_base_module_recv_cb_fn_t)arrive_from_ob1;
        else if (tag == ROUTE_FIRST_TAG + HEADER_EAGER)
            callback = arrive_eager;
        status = mca_bml.bml_register(tag, callback, NULL);
    }
    return status;
}

void arrivals_stop(void)
{
    for (struct match_message *each = TAILQ_FIRST(&homeless), *next; each; each = next) {
        next = TAILQ_NEXT(each, of_all);
        message_free((struct message *)each);
    }
    TAILQ_INIT(&homeless);
}

/* Each homeless message arrives again. Those of other communicators go back on the list. */
int lean_add_comm(ompi_communicator_t *comm)
{
    struct match_messages waiting = TAILQ_HEAD_INITIALIZER(waiting);

    if (series_context(comm) >= CONTEXTS)
        return OMPI_ERR_OUT_OF_RESOURCE;
    lean_lock();
    comm_add(comm);
    TAILQ_CONCAT(&waiting, &homeless, of_all);
    lean_unlock();
    for (struct match_message *each = TAILQ_FIRST(&waiting), *next; each; each = next) {
        next = TAILQ_NEXT(each, of_all);
        take(&((struct message *)each)->arrival);
        lean_lock();
        message_free((struct message *)each);
        lean_unlock();
    }
    return OMPI_SUCCESS;
}

static void free_all(struct match_messages *of_source)
{
    for (struct match_message *each = TAILQ_FIRST(of_source), *next; each; each = next) {
        next = TAILQ_NEXT(each, of_source);
        message_free((struct message *)each);
    }
}

int lean_del_comm(ompi_communicator_t *comm)
{
    lean_lock();
    struct matcher *matcher = matcher_if_used(comm);

    for (uint32_t rank = 0; matcher && rank < matcher->size; rank++) {
        if (!matcher->sources[rank])
            continue;
        free_all(&matcher->sources[rank]->unexpected);
        free_all(&matcher->sources[rank]->deferred);
    }
    comm_remove(comm);
    lean_unlock();
    return OMPI_SUCCESS;
}
