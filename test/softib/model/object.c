#include "object.h"

#include "event.h"
#include "memory.h"
#include "qp.h"

/* QPs 0 and 1 belong to the subnet's management. */
enum { FIRST_NUMBER = 0x40 };

static unsigned bucket_of(int adapter, uint32_t number)
{
    return (number + adapter * 61U) % OBJECT_BUCKETS;
}

void *object_find(enum object_kind kind, int adapter, uint32_t number)
{
    for (ref_t ref = fabric->objects[kind][bucket_of(adapter, number)]; ref;) {
        struct object *object = at(ref);

        if (object->number == number && object->adapter == adapter)
            return object;
        ref = object->block.next;
    }
    return NULL;
}

static void *first_from(enum object_kind kind, unsigned bucket)
{
    for (; bucket < OBJECT_BUCKETS; bucket++)
        if (fabric->objects[kind][bucket])
            return at(fabric->objects[kind][bucket]);
    return NULL;
}

void *object_first(enum object_kind kind)
{
    return first_from(kind, 0);
}

void *object_next(const void *object)
{
    const struct object *current = object;

    if (current->block.next)
        return at(current->block.next);
    return first_from(current->kind, bucket_of(current->adapter, current->number) + 1);
}

/* As on hardware, the same numbers turn up on every adapter. */
static void enter_in_table(struct object *object)
{
    struct adapter *adapter = adapter_at(object->adapter);
    uint32_t *last = &adapter->last_number[object->kind];
    ref_t *bucket;

    do
        *last = MAX((*last + 1) % NUMBER_MASK, FIRST_NUMBER);
    while (object_find(object->kind, object->adapter, *last));
    object->number = *last;
    bucket = &fabric->objects[object->kind][bucket_of(object->adapter, object->number)];
    object->block.next = *bucket;
    commit_link(bucket, ref_of(object));
    adapter->live[object->kind]++;
}

static void remove_from_table(struct object *object)
{
    ref_t *link = &fabric->objects[object->kind][bucket_of(object->adapter, object->number)];

    while (*link != ref_of(object))
        link = &((struct block *)at(*link))->next;
    commit_link(link, object->block.next);
    adapter_at(object->adapter)->live[object->kind]--;
}

void *context_new(struct process *process, int adapter, void *handle)
{
    struct object *object = block_new(sizeof(struct context), 0);

    object->kind = OBJECT_CONTEXT;
    object->adapter = adapter;
    object->process = ref_of(process);
    object->context = ref_of(object);
    object->handle = handle;
    enter_in_table(object);
    return object;
}

void *object_new(enum object_kind kind, size_t size, struct object *parent, void *handle)
{
    struct object *object = block_new(size, 0);

    object->kind = kind;
    object->adapter = parent->adapter;
    object->process = parent->process;
    object->context = parent->context;
    object->handle = handle;
    if (parent->kind == OBJECT_PD) {
        object->pd = ref_of(parent);
        parent->users++;
    }
    enter_in_table(object);
    return object;
}

static void destroy_one(struct object *object)
{
    /* First, so that a process that dies in here leaves nothing to be destroyed twice. */
    remove_from_table(object);
    events_forget(object);
    switch (object->kind) {
    case OBJECT_QP:
        qp_fini((struct qp *)object);
        break;
    case OBJECT_SRQ:
        receive_queue_clear(&((struct srq *)object)->receives);
        break;
    case OBJECT_MR:
        region_fini((struct region *)object);
        break;
    case OBJECT_CQ:
        cq_fini((struct cq *)object);
        break;
    case OBJECT_CHANNEL:
    case OBJECT_CONTEXT:
        mailbox_fini((struct mailbox *)object);
        break;
    default:
        break;
    }
    if (object->pd)
        ((struct object *)at(object->pd))->users--;
    object->handle = NULL;
    block_free(object);
}

static void destroy_orphans(const struct object *context)
{
    for (enum object_kind kind = 0; kind < OBJECT_CONTEXT; kind++) {
        struct object *next = adapter_at(context->adapter)->live[kind] ? object_first(kind) : NULL;

        for (struct object *object; (object = next);) {
            next = object_next(object);
            if (object->context == ref_of(context)) {
                destroy_one(object);
                fabric->stats.orphans++;
            }
        }
    }
}

void object_destroy(struct object *object)
{
    if (object->kind == OBJECT_CONTEXT)
        destroy_orphans(object);
    destroy_one(object);
}

void process_destroy(struct process *process)
{
    struct object *next = object_first(OBJECT_CONTEXT);

    for (struct object *context; (context = next);) {
        next = object_next(context);
        if (context->process == ref_of(process))
            object_destroy(context);
    }
    block_free(process);
}
