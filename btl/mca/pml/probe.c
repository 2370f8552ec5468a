/* MPI's probes. They look only at the unexpected messages, and post nothing. */
#include "btl/mca/pml/calls.h"

#include "btl/mca/pml/message.h"

struct probe {
    int source, tag;
    ompi_communicator_t *comm;
    ompi_status_public_t *status;
    ompi_message_t **matched; /* NULL if the message is to stay */
    uint64_t seen;            /* so that a long wait does not search the same messages again */
};

/* With the lock held. */
static void report(const struct probe *probe, struct matcher *matcher, struct message *message)
{
    struct parsed parsed;

    arrival_parse(&message->arrival, &parsed);
    if (probe->status != MPI_STATUS_IGNORE)
        status_set(probe->status, message->match.source, message->match.tag,
                   parsed_length(&parsed));
    if (probe->matched) {
        match_remove(matcher, &message->match);
        *probe->matched = message_to_handle(message, parsed_length(&parsed));
    }
}

/* Makes progress if it finds nothing. */
static bool look(struct probe *probe)
{
    struct match_message *found = NULL;

    lean_lock();
    struct matcher *matcher = matcher_if_used(probe->comm);
    if (matcher) {
        found = probe->seen ? match_find_since(matcher, probe->source, probe->tag, probe->seen)
                            : match_find(matcher, probe->source, probe->tag);
        probe->seen = matcher->messages_kept;
    }
    if (found)
        report(probe, matcher, (struct message *)found);
    lean_unlock();
    if (!found)
        opal_progress();
    return found;
}

/* Another thread may free the communicator meanwhile. */
static int await(struct probe probe)
{
    OBJ_RETAIN(probe.comm);
    while (!look(&probe))
        continue;
    OBJ_RELEASE(probe.comm);
    return OMPI_SUCCESS;
}

static NOINLINE int iprobe_in_general(int source, int tag, ompi_communicator_t *comm, int *is_found,
                                      ompi_status_public_t *status)
{
    *is_found = look(&(struct probe){source, tag, comm, .status = status});
    return OMPI_SUCCESS;
}

int lean_iprobe(int source, int tag, ompi_communicator_t *comm, int *is_found,
                ompi_status_public_t *status)
{
    const struct matcher *matcher = matcher_if_used(comm);

    if (opal_using_threads() || (matcher && !TAILQ_EMPTY(&matcher->unexpected)))
        return iprobe_in_general(source, tag, comm, is_found, status);
    *is_found = false;
    opal_progress();
    return OMPI_SUCCESS;
}

int lean_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return await((struct probe){source, tag, comm, .status = status});
}

int lean_improbe(int source, int tag, ompi_communicator_t *comm, int *is_found,
                 ompi_message_t **matched, ompi_status_public_t *status)
{
    *matched = MPI_MESSAGE_NULL;
    *is_found = look(&(struct probe){source, tag, comm, status, .matched = matched});
    return OMPI_SUCCESS;
}

int lean_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **matched,
                ompi_status_public_t *status)
{
    return await((struct probe){source, tag, comm, status, .matched = matched});
}
