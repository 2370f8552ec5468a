#include "btl/mca/pml/message.h"

#include "btl/mca/pml/rendezvous.h"
#include "common/pool.h"

/*
 * Powers of two, with room for our own fields and a header. Only a message beyond any default eager
 * limit is kept by malloc, which gives memory back after each burst, and then faults it in again.
 */
static const size_t pooled_sizes[] = {128,  256,  448,   704,   1216, 2240,
                                      4288, 8384, 16576, 32960, 65728};
static struct pool pools[ARRAY_LENGTH(pooled_sizes)];

void messages_start(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(pools); i++)
        pool_init(&pools[i], pooled_sizes[i], 1);
}

void messages_stop(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(pools); i++)
        pool_fini(&pools[i]);
}

static struct pool *pool_for(size_t length)
{
    for (size_t i = 0; i < ARRAY_LENGTH(pools); i++)
        if (sizeof(struct message) + length <= pooled_sizes[i])
            return &pools[i];
    return NULL;
}

struct message *message_copy(const struct arrival *arrival)
{
    struct pool *pool = pool_for(arrival->length);
    struct message *message =
        lean_need(pool ? pool_get(pool) : malloc(sizeof *message + arrival->length));

    message->arrival = *arrival;
    message->arrival.bytes = memcpy(message->bytes, arrival->bytes, arrival->length);
    return message;
}

void message_free(struct message *message)
{
    struct pool *pool = pool_for(message->arrival.length);

    if (pool)
        pool_put(pool, message);
    else
        free(message);
}

/* ompi_message_alloc needs 128-bit atomics. Only the PML uses this list, so our lock guards it. */
ompi_message_t *message_to_handle(struct message *message, size_t length)
{
    ompi_message_t *handle = lean_need(opal_free_list_get_st(&ompi_message_free_list));

    handle->comm = message->peer->comm;
    handle->req_ptr = message;
    handle->peer = message->match.source;
    handle->count = length;
    OBJ_RETAIN(handle->comm);
    return handle;
}

struct message *message_from_handle(ompi_message_t **handle)
{
    ompi_message_t *used = *handle;
    struct message *message = used->req_ptr;

    *handle = MPI_MESSAGE_NULL;
    if (used->m_f_to_c_index != MPI_UNDEFINED)
        opal_pointer_array_set_item(&ompi_message_f_to_c_table, used->m_f_to_c_index, NULL);
    used->m_f_to_c_index = MPI_UNDEFINED;
    lean_lock();
    opal_lifo_push_st(&ompi_message_free_list.super, &used->super.super);
    lean_unlock();
    return message;
}

void arrival_parse(const struct arrival *arrival, struct parsed *parsed)
{
    if (!header_parse(arrival->kind, arrival->bytes, arrival->length, parsed))
        lean_abort("btl/%s has delivered a malformed message, of kind %d and %u bytes. All hosts "
                   "must run the same release of btl-verbs.",
                   arrival->btl->btl_component->btl_version.mca_component_name, arrival->kind,
                   arrival->length);
}

/* As under ob1, the status of a truncated message has the length that was sent. */
void arrival_deliver(const struct arrival *arrival, const struct parsed *parsed, struct peer *peer,
                     struct receive *receive)
{
    size_t length = parsed_length(parsed), room = receive->data.size;

    status_set(receive->status, peer->rank, parsed->envelope->tag, length);
    if (length > room)
        receive->status->MPI_ERROR = MPI_ERR_TRUNCATE;
    data_unpack(&receive->data, 0, parsed->data, MIN(parsed->data_length, room));
    if (parsed->offer)
        pull_begin(receive, peer, arrival->btl, parsed);
    else
        receive_complete(receive);
}

void message_deliver(struct message *message, struct receive *receive)
{
    struct parsed parsed;

    arrival_parse(&message->arrival, &parsed);
    arrival_deliver(&message->arrival, &parsed, message->peer, receive);
    lean_lock();
    message_free(message);
    lean_unlock();
}
