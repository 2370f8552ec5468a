/*
 * The processor cannot touch device memory, and no hook hears of its end. So device memory is never
 * pinned or cached: a put or get passes through a host buffer, and the accelerator does the copy.
 * Messages that ob1 packs need nothing from here, since its convertor copies in the same way.
 *
 * Refusing to register would not do. osc/rdma would try again for ever, and ob1 would have the
 * sender queue the whole message at once.
 */
#include "btl/mca/memory/memory.h"

#include "btl/mca/memory/device.h"

#if BTL_VERSION >= 330

#include <opal/mca/accelerator/base/base.h>
#include <stdatomic.h>

/* Long enough to hide the cost of starting a copy. Each transfer under way has a buffer. */
enum { MAX_CHUNK = MIB };

/* What Open MPI holds in place of a region. */
struct device_buffer {
    struct region_handle handle; /* all zero, and no region has the key 0 */
    atomic_uint references;      /* Open MPI's, and one for each transfer */
    atomic_bool is_deregistered;
};

struct staged_transfer {
    bool is_put;
    struct mca_btl_base_endpoint_t *endpoint;
    char *local;
    struct device_buffer *buffer; /* NULL for a put too short to need a handle */
    uint64_t remote;
    struct region_handle remote_handle;
    size_t length, done;
    int flags, order;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;

    char *chunk;
    mca_btl_base_registration_handle_t *chunk_handle;
};

/* The module's functions for host memory, while they are wrapped. */
static struct {
    mca_btl_base_module_register_mem_fn_t register_mem;
    mca_btl_base_module_deregister_mem_fn_t deregister_mem;
    mca_btl_base_module_put_fn_t put;
    mca_btl_base_module_get_fn_t get;
} host;

/* Managed memory counts. So does memory that the accelerator fails to place: it can copy any. */
static bool is_on_device(const void *address)
{
    int device;
    uint64_t flags;

    return address && opal_accelerator.check_addr(address, &device, &flags) != 0;
}

static struct device_buffer *buffer_of(mca_btl_base_registration_handle_t *handle)
{
    return handle && !((struct region_handle *)handle)->key ? (struct device_buffer *)handle : NULL;
}

static void release_buffer(struct device_buffer *buffer)
{
    if (buffer && --buffer->references == 0)
        free(buffer);
}

static mca_btl_base_registration_handle_t *register_memory(mca_btl_base_module_t *module,
                                                           struct mca_btl_base_endpoint_t *endpoint,
                                                           void *address, size_t length,
                                                           uint32_t flags)
{
    if (!is_on_device(address))
        return host.register_mem(module, endpoint, address, length, flags);
    /*
     * No peer can reach device memory, so a window on it must fail. ob1 asks for local and remote
     * writes together for a buffer that only its own get will fill.
     */
    if ((flags & (MCA_BTL_REG_FLAG_REMOTE_READ | MCA_BTL_REG_FLAG_REMOTE_ATOMIC)) ||
        ((flags & MCA_BTL_REG_FLAG_REMOTE_WRITE) && !(flags & MCA_BTL_REG_FLAG_LOCAL_WRITE)))
        return NULL;

    struct device_buffer *buffer = calloc(1, sizeof *buffer);
    if (buffer)
        buffer->references = 1;
    return (mca_btl_base_registration_handle_t *)buffer;
}

static int deregister_memory(mca_btl_base_module_t *module,
                             mca_btl_base_registration_handle_t *handle)
{
    struct device_buffer *buffer = buffer_of(handle);

    if (!buffer)
        return host.deregister_mem(module, handle);
    buffer->is_deregistered = true;
    release_buffer(buffer);
    return OPAL_SUCCESS;
}

static size_t chunk_length(const struct staged_transfer *transfer)
{
    return MIN(transfer->length - transfer->done, (size_t)MAX_CHUNK);
}

/* osc/rdma ignores the status of a transfer, so a failure here would be wrong data in silence. */
static void copy(void *to, const void *from, size_t length)
{
    if (opal_accelerator.mem_copy(MCA_ACCELERATOR_NO_DEVICE_ID, MCA_ACCELERATOR_NO_DEVICE_ID, to,
                                  from, length, MCA_ACCELERATOR_TRANSFER_UNSPEC) != OPAL_SUCCESS)
        verbs_abort("the accelerator failed to copy a buffer between the device and the host.");
}

static void free_transfer(struct staged_transfer *transfer)
{
    if (transfer->chunk_handle)
        host.deregister_mem(&verbs_module, transfer->chunk_handle);
    release_buffer(transfer->buffer);
    free(transfer->chunk);
    free(transfer);
}

static void finish_chunk(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                         void *chunk, mca_btl_base_registration_handle_t *chunk_handle,
                         void *context, void *data, int status);

static int start_chunk(struct staged_transfer *transfer)
{
    if (transfer->is_put)
        copy(transfer->chunk, transfer->local + transfer->done, chunk_length(transfer));
    /* The context stays the caller's own, by which the layer below tells ob1 from osc/rdma. */
    return (transfer->is_put ? host.put : host.get)(
        &verbs_module, transfer->endpoint, transfer->chunk, transfer->remote + transfer->done,
        transfer->chunk_handle, (mca_btl_base_registration_handle_t *)&transfer->remote_handle,
        chunk_length(transfer), transfer->flags, transfer->order, finish_chunk, transfer->context,
        transfer);
}

static void finish_chunk(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                         void *chunk, mca_btl_base_registration_handle_t *chunk_handle UNUSED,
                         void *context, void *data, int status)
{
    struct staged_transfer *transfer = data;

    /* Under ULFM, ob1 ends a receive from a dead peer without waiting for its get. */
    if (transfer->buffer && transfer->buffer->is_deregistered) {
        free_transfer(transfer);
        return;
    }
    if (status == OPAL_SUCCESS) {
        if (!transfer->is_put)
            copy(transfer->local + transfer->done, chunk, chunk_length(transfer));
        transfer->done += chunk_length(transfer);
        if (transfer->done < transfer->length) {
            if (start_chunk(transfer) != OPAL_SUCCESS)
                verbs_abort("memory ran out in the middle of a transfer of a device's buffer.");
            return;
        }
    }
    if (transfer->callback)
        transfer->callback(module, endpoint, transfer->local,
                           (mca_btl_base_registration_handle_t *)transfer->buffer, context,
                           transfer->data, status);
    free_transfer(transfer);
}

void device_drop_transfer(mca_btl_base_rdma_completion_fn_t callback, void *data)
{
    if (callback == finish_chunk)
        free_transfer(data);
}

static int stage(const struct staged_transfer *wanted,
                 const mca_btl_base_registration_handle_t *remote_handle)
{
    if (!remote_handle)
        return OPAL_ERR_NOT_SUPPORTED;

    struct staged_transfer *transfer = malloc(sizeof *transfer);
    if (!transfer)
        return OPAL_ERR_OUT_OF_RESOURCE;
    *transfer = *wanted;
    /* Under the lock, as the handle of a window of our own is the live one. */
    verbs_lock();
    memcpy(&transfer->remote_handle, remote_handle, sizeof transfer->remote_handle);
    verbs_unlock();
    transfer->chunk = malloc(chunk_length(transfer));
    if (transfer->buffer)
        transfer->buffer->references++;
    /* Without a handle the chunk still travels: inline, or by message. */
    if (transfer->buffer && transfer->chunk)
        transfer->chunk_handle =
            host.register_mem(&verbs_module, transfer->endpoint, transfer->chunk,
                              chunk_length(transfer), MCA_BTL_REG_FLAG_LOCAL_WRITE);

    int status = transfer->chunk ? start_chunk(transfer) : OPAL_ERR_OUT_OF_RESOURCE;
    if (status != OPAL_SUCCESS)
        free_transfer(transfer);
    return status;
}

static int transfer(bool is_put, struct mca_btl_base_endpoint_t *endpoint, void *local,
                    uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
                    mca_btl_base_registration_handle_t *remote_handle, size_t length, int flags,
                    int order, mca_btl_base_rdma_completion_fn_t callback, void *context,
                    void *data)
{
    struct device_buffer *buffer = buffer_of(local_handle);

    if (!buffer && (local_handle || length == 0 || !is_on_device(local)))
        return (is_put ? host.put : host.get)(&verbs_module, endpoint, local, remote, local_handle,
                                              remote_handle, length, flags, order, callback,
                                              context, data);
    return stage(&(struct staged_transfer){.is_put = is_put,
                                           .endpoint = endpoint,
                                           .local = local,
                                           .buffer = buffer,
                                           .remote = remote,
                                           .length = length,
                                           .flags = flags,
                                           .order = order,
                                           .callback = callback,
                                           .context = context,
                                           .data = data},
                 remote_handle);
}

static int put(mca_btl_base_module_t *module UNUSED, struct mca_btl_base_endpoint_t *endpoint,
               void *local, uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *remote_handle, size_t length, int flags,
               int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return transfer(true, endpoint, local, remote, local_handle, remote_handle, length, flags,
                    order, callback, context, data);
}

static int get(mca_btl_base_module_t *module UNUSED, struct mca_btl_base_endpoint_t *endpoint,
               void *local, uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *remote_handle, size_t length, int flags,
               int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return transfer(false, endpoint, local, remote, local_handle, remote_handle, length, flags,
                    order, callback, context, data);
}

void device_start(void)
{
    const char *name = opal_accelerator_base_selected_component.base_version.mca_component_name;

    if (strcmp(name, "null") == 0)
        return;
    log_verbose(&verbs_log, "buffers of the %s accelerator are copied through the host", name);
    host.register_mem = verbs_module.btl_register_mem;
    host.deregister_mem = verbs_module.btl_deregister_mem;
    host.put = verbs_module.btl_put;
    host.get = verbs_module.btl_get;
    verbs_module.btl_register_mem = register_memory;
    verbs_module.btl_deregister_mem = deregister_memory;
    verbs_module.btl_put = put;
    verbs_module.btl_get = get;
}

void device_stop(void)
{
    if (verbs_module.btl_put != put)
        return;
    verbs_module.btl_register_mem = host.register_mem;
    verbs_module.btl_deregister_mem = host.deregister_mem;
    verbs_module.btl_put = host.put;
    verbs_module.btl_get = host.get;
}

#else

/* 4.1's ob1 never registers a device's buffer unless the BTL offers to take one. */
void device_start(void)
{
}

void device_stop(void)
{
}

void device_drop_transfer(mca_btl_base_rdma_completion_fn_t callback UNUSED, void *data UNUSED)
{
}

#endif
