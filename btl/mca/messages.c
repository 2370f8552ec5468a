/* Sending and receiving for Open MPI. Nothing is ever refused: what cannot go now is queued. */
#include "btl/mca/btl_verbs.h"

#include "btl/transport_inline.h"

struct descriptor {
    mca_btl_base_descriptor_t base;
    mca_btl_base_segment_t segment;
    struct mca_btl_base_endpoint_t *endpoint;
    struct send_request send;
};

static NOINLINE void receive_with_care(struct endpoint *from, uint8_t tag,
                                       mca_btl_base_segment_t *segment)
{
    if (verbs.finalizing || tag >= MCA_BTL_TAG_MAX ||
        !mca_btl_base_active_message_trigger[tag].cbfunc)
        return;
    verbs_unlock();
    compat_deliver(&verbs_module, to_btl(endpoint_as_lazy(from)), tag, segment);
    verbs_lock();
}

void verbs_receive(struct endpoint *from, uint8_t tag, void *payload, size_t length,
                   void *context UNUSED)
{
    mca_btl_base_segment_t segment = {.seg_addr.pval = payload, .seg_len = length};

    if (unlikely(opal_using_threads() | verbs.finalizing) || tag >= MCA_BTL_TAG_MAX ||
        unlikely(!mca_btl_base_active_message_trigger[tag].cbfunc))
        receive_with_care(from, tag, &segment);
    else
        compat_deliver(&verbs_module, to_btl(endpoint_as_lazy(from)), tag, &segment);
}

static mca_btl_base_descriptor_t *allocate(mca_btl_base_module_t *module UNUSED,
                                           struct mca_btl_base_endpoint_t *endpoint,
                                           uint8_t order UNUSED, size_t size, uint32_t flags)
{
    verbs_lock();
    struct descriptor *descriptor = pool_get(&verbs.descriptors);
    if (descriptor && !send_prepare(from_btl(endpoint), &descriptor->send, size)) {
        pool_put(&verbs.descriptors, descriptor);
        descriptor = NULL;
    }
    verbs_unlock();
    if (!descriptor)
        return NULL;
    descriptor->segment.seg_addr.pval = descriptor->send.data;
    descriptor->segment.seg_len = size;
    descriptor->base.des_segments = &descriptor->segment;
    descriptor->base.des_segment_count = 1;
    descriptor->base.des_cbfunc = NULL;
    descriptor->base.des_flags = flags;
    descriptor->base.order = MCA_BTL_NO_ORDER;
    return &descriptor->base;
}

static void release(struct descriptor *descriptor)
{
    send_release(&descriptor->send);
    pool_put(&verbs.descriptors, descriptor);
}

static int free_descriptor(mca_btl_base_module_t *module UNUSED, mca_btl_base_descriptor_t *base)
{
    verbs_lock();
    release((struct descriptor *)base);
    verbs_unlock();
    return OPAL_SUCCESS;
}

static size_t pack(opal_convertor_t *convertor, void *into, size_t length)
{
    struct iovec room = {into, length};
    uint32_t count = 1;

    if (length > 0)
        opal_convertor_pack(convertor, &room, &count, &length);
    return length;
}

static mca_btl_base_descriptor_t *prepare_src(mca_btl_base_module_t *module,
                                              struct mca_btl_base_endpoint_t *endpoint,
                                              opal_convertor_t *convertor, uint8_t order,
                                              size_t reserve, size_t *size, uint32_t flags)
{
    mca_btl_base_descriptor_t *base = allocate(module, endpoint, order, reserve + *size, flags);

    if (base) {
        *size = pack(convertor, (char *)base->des_segments->seg_addr.pval + reserve, *size);
        base->des_segments->seg_len = reserve + *size;
    }
    return base;
}

/* Called with the lock held. A descriptor that is not ours may be freed by its callback. */
static void complete(struct descriptor *descriptor, bool call_back, int error)
{
    mca_btl_base_descriptor_t *base = &descriptor->base;
    bool is_ours = base->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;

    if (call_back && base->des_cbfunc && !verbs.finalizing) {
        verbs_unlock();
        base->des_cbfunc(&verbs_module, descriptor->endpoint, base, verbs_status(error));
        verbs_lock();
    }
    if (is_ours)
        release(descriptor);
}

static void complete_later(struct send_request *send, int error)
{
    complete(CONTAINER_OF(send, struct descriptor, send), true, error);
}

static int send_descriptor(mca_btl_base_module_t *module UNUSED,
                           struct mca_btl_base_endpoint_t *endpoint,
                           mca_btl_base_descriptor_t *base, mca_btl_base_tag_t tag)
{
    struct descriptor *descriptor = (struct descriptor *)base;
    struct send_request *send = &descriptor->send;

    descriptor->endpoint = endpoint;
    send->length = descriptor->segment.seg_len;
    send->tag = tag;
    send->keep_data = !(base->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    send->done = complete_later;
    verbs_lock();
    bool is_complete = send_start(from_btl(endpoint), send);
    if (is_complete)
        complete(descriptor, base->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK, 0);
    verbs_unlock();
    return is_complete;
}

/* Any call would cost the fast path more in saved registers than the whole copy does. */
static ALWAYS_INLINE void copy_short(char *to, const char *from, size_t length)
{
    if (likely(length - 8 <= 8)) {
        memcpy(to, from, 8);
        memcpy(to + length - 8, from + length - 8, 8);
    } else if (length > 16) {
        for (size_t at = 0; at < length - 16; at += 16)
            memcpy(to + at, from + at, 16);
        memcpy(to + length - 16, from + length - 16, 16);
    } else if (length >= 4) {
        memcpy(to, from, 4);
        memcpy(to + length - 4, from + length - 4, 4);
    } else if (length > 0) {
        to[0] = from[0];
        to[length / 2] = from[length / 2];
        to[length - 1] = from[length - 1];
    }
}

/* Returns false if the data has to be packed: it has gaps, or lies on a GPU. */
static ALWAYS_INLINE bool find_payload(opal_convertor_t *convertor, void **payload)
{
    if (unlikely((convertor->flags & (CONVERTOR_NO_OP | COMPAT_ON_DEVICE)) != CONVERTOR_NO_OP))
        return false;
    opal_convertor_get_current_pointer(convertor, payload);
    return true;
}

static void fill(char *data, const void *header, size_t header_size, opal_convertor_t *convertor,
                 size_t payload_size)
{
    void *payload;

    memcpy(data, header, header_size);
    if (payload_size > 0 && find_payload(convertor, &payload))
        memcpy(data + header_size, payload, payload_size);
    else
        pack(convertor, data + header_size, payload_size);
}

static NOINLINE int sendi_in_general(mca_btl_base_tag_t tag,
                                     struct mca_btl_base_endpoint_t *endpoint,
                                     opal_convertor_t *convertor, void *header, size_t header_size,
                                     size_t payload_size, uint32_t flags,
                                     mca_btl_base_descriptor_t **descriptor)
{
    size_t length = header_size + payload_size;

    verbs_lock();
    struct send_buffer *buffer = send_reserve(from_btl(endpoint), length);
    if (buffer) {
        fill(send_buffer_data(buffer), header, header_size, convertor, payload_size);
        send_commit(from_btl(endpoint), buffer, length, tag);
    }
    verbs_unlock();
    if (buffer)
        return OPAL_SUCCESS;
    if (descriptor)
        *descriptor = allocate(&verbs_module, endpoint, MCA_BTL_NO_ORDER, length, flags);
    return OPAL_ERR_OUT_OF_RESOURCE;
}

/* Returns false, having done nothing, if the message must take the general path. */
static ALWAYS_INLINE bool send_fast(struct mca_btl_base_endpoint_t *endpoint,
                                    opal_convertor_t *convertor, const void *header,
                                    size_t header_size, size_t payload_size, mca_btl_base_tag_t tag)
{
    struct endpoint *peer = lazy_of(endpoint)->endpoint;
    size_t length = header_size + payload_size;
    void *payload = NULL;

    if (unlikely(!peer || !send_is_fast(peer, length) ||
                 (payload_size > 0 && !find_payload(convertor, &payload))))
        return false;

    struct send_buffer *buffer = send_reserve_fast(peer);
    char *data = send_buffer_data(buffer);
    copy_short(data, header, header_size);
    copy_short(data + header_size, payload, payload_size);
    send_commit_fast(peer, buffer, length, tag);
    return true;
}

static NOINLINE int sendi_with_threads(mca_btl_base_tag_t tag,
                                       struct mca_btl_base_endpoint_t *endpoint,
                                       opal_convertor_t *convertor, void *header,
                                       size_t header_size, size_t payload_size, uint32_t flags,
                                       mca_btl_base_descriptor_t **descriptor)
{
    lock_take(&verbs.lock);

    bool is_sent = send_fast(endpoint, convertor, header, header_size, payload_size, tag);
    lock_release(&verbs.lock);
    return is_sent ? OPAL_SUCCESS
                   : sendi_in_general(tag, endpoint, convertor, header, header_size, payload_size,
                                      flags, descriptor);
}

/* The other two take the tag in the module's place, so that the other arguments need not move. */
static int sendi(mca_btl_base_module_t *module UNUSED, struct mca_btl_base_endpoint_t *endpoint,
                 opal_convertor_t *convertor, void *header, size_t header_size, size_t payload_size,
                 uint8_t order UNUSED, uint32_t flags, mca_btl_base_tag_t tag,
                 mca_btl_base_descriptor_t **descriptor)
{
    if (unlikely(opal_using_threads()))
        return sendi_with_threads(tag, endpoint, convertor, header, header_size, payload_size,
                                  flags, descriptor);
    if (likely(send_fast(endpoint, convertor, header, header_size, payload_size, tag)))
        return OPAL_SUCCESS;
    return sendi_in_general(tag, endpoint, convertor, header, header_size, payload_size, flags,
                            descriptor);
}

void verbs_messages_init(void)
{
    pool_init(&verbs.descriptors, sizeof(struct descriptor), 1);
    verbs_module.btl_alloc = allocate;
    verbs_module.btl_free = free_descriptor;
    verbs_module.btl_prepare_src = prepare_src;
    verbs_module.btl_send = send_descriptor;
    verbs_module.btl_sendi = sendi;
}
