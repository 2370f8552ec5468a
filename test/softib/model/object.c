#include "object.h"

#include "event.h"
#include "memory.h"
#include "xrc.h"

/* QPs 0 and 1 belong to the subnet's management. */
enum { FIRST_NUMBER = 0x40 };

static unsigned bucket_of(int adapter, uint32_t number)
{
    return (number + adapter * 61U) % OBJECT_BUCKETS;
}

static void *find_in_chain(ref_t ref, int adapter, uint32_t number)
{
    while (ref) {
        struct object *object = at(ref);

        if (object->number == number && object->adapter == adapter)
            return object;
        ref = object->block.next;
    }
    return NULL;
}

void *object_find(enum object_kind kind, int adapter, uint32_t number)
{
    return find_in_chain(fabric->objects[kind][bucket_of(adapter, number)], adapter, number);
}

void *object_find_next(const struct object *object)
{
    return find_in_chain(object->block.next, object->adapter, object->number);
}

bool object_has_existed(enum object_kind kind, int adapter, uint32_t number)
{
    return number >= FIRST_NUMBER && number <= adapter_at(adapter)->last_number[kind];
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
static uint32_t take_number(enum object_kind kind, int adapter)
{
    uint32_t *last = &adapter_at(adapter)->last_number[kind];

    do
        *last = MAX((*last + 1) % NUMBER_MASK, FIRST_NUMBER);
    while (object_find(kind, adapter, *last));
    return *last;
}

static void enter_in_table(struct object *object, uint32_t number)
{
    ref_t *bucket = &fabric->objects[object->kind][bucket_of(object->adapter, number)];

    object->number = number;
    object->block.next = *bucket;
    commit_link(bucket, ref_of(object));
    adapter_at(object->adapter)->live[object->kind]++;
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
    enter_in_table(object, take_number(OBJECT_CONTEXT, adapter));
    return object;
}

void *object_new(enum object_kind kind, size_t size, struct object *parent, void *handle)
{
    return object_new_numbered(kind, size, parent, handle, take_number(kind, parent->adapter));
}

void *object_new_numbered(enum object_kind kind, size_t size, struct object *parent, void *handle,
                          uint32_t number)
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
    enter_in_table(object, number);
    return object;
}

static void destroy_one(struct object *object)
{
    /* First, so that a process that dies in here leaves nothing to be destroyed twice. */
    remove_from_table(object);
    if (object->context)
        events_forget(object);
    switch (object->kind) {
    case OBJECT_HOLD:
        hold_fini((struct hold *)object);
        break;
    case OBJECT_QP:
        qp_fini((struct qp *)object);
        break;
    case OBJECT_SRQ:
        srq_fini((struct srq *)object);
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
                fabric->stats.orphans += kind != OBJECT_UAR; /* libmlx5 may leave those */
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
