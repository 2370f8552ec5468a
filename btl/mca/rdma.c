/* Puts, gets and atomics for Open MPI. */
#include "btl/mca/btl_verbs.h"

#include "btl/mca/memory/device.h"
#include "btl/mca/memory/memory.h"
#include "btl/mca/workarounds/workarounds.h"

struct operation {
    struct transfer transfer;
    struct mca_btl_base_endpoint_t *endpoint;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
    mca_btl_base_registration_handle_t *local_handle;
    uint64_t unwanted_result;
    mca_btl_base_registration_handle_t *borrowed; /* for a target that came without a handle */
    struct ulfm_transfer watched;
};

static void complete(struct transfer *transfer, int error)
{
    struct operation *operation = (struct operation *)transfer;
    void *local = transfer->local == &operation->unwanted_result ? NULL : transfer->local;
    bool is_wanted = !verbs.has_ulfm || ulfm_transfer_ended(&operation->watched,
                                                            local && transfer->kind != TRANSFER_PUT,
                                                            operation->context, error);

    if (operation->borrowed) {
        verbs_unlock();
        verbs_module.btl_deregister_mem(&verbs_module, operation->borrowed);
        verbs_lock();
    }
    if (is_wanted && operation->callback && !verbs.finalizing) {
        verbs_unlock();
        operation->callback(&verbs_module, operation->endpoint, local, operation->local_handle,
                            operation->context, operation->data, verbs_status(error));
        verbs_lock();
    } else if (!is_wanted) {
        verbs_unlock();
        device_drop_transfer(operation->callback, operation->data);
        verbs_lock();
    }
    pool_put(&verbs.operations, operation);
}

static void swap_after_round_trip(struct transfer *transfer, int error)
{
    struct operation *operation = (struct operation *)transfer;

    transfer->kind = TRANSFER_COMPARE_SWAP;
    transfer->operand = OSC_EXCLUSIVE;
    transfer->done = complete;
    if (error)
        complete(transfer, error);
    else if (!transfer_start(from_btl(operation->endpoint), transfer))
        verbs_abort("memory has run out, so a lock of a window cannot be taken.");
}

/* What Open MPI passes for any operation. It is only ever held in registers. */
struct call {
    enum transfer_kind kind;
    struct mca_btl_base_endpoint_t *endpoint;
    void *local;
    uint64_t remote;
    mca_btl_base_registration_handle_t *local_handle, *remote_handle;
    size_t length;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
    uint64_t operand, compare;
    mca_btl_base_registration_handle_t *borrowed;
};

/* Field by field: to clear and copy a whole operation would cost more than its post. */
static ALWAYS_INLINE void describe(struct operation *operation, const struct call *call)
{
    struct transfer *transfer = &operation->transfer;

    transfer->kind = call->kind;
    transfer->local = call->local;
    transfer->region = region_of(call->local_handle);
    transfer->remote = call->remote;
    transfer->length = call->length;
    transfer->operand = call->operand;
    transfer->compare = call->compare;
    /* The handle of a window of our own is the live one, which progress may change. */
    memcpy(&transfer->handle, call->remote_handle, sizeof transfer->handle);
    transfer->done = complete;
    operation->endpoint = call->endpoint;
    operation->callback = call->callback;
    operation->context = call->context;
    operation->data = call->data;
    operation->local_handle = call->local_handle;
    operation->borrowed = call->borrowed;
    if (COMPAT_DYNAMIC_WINDOWS_DEADLOCK && call->kind != TRANSFER_PUT)
        dynamic_window_follow(call->endpoint, call->remote_handle, transfer);
    if (!call->local && call->kind == TRANSFER_FETCH_ADD)
        transfer->local = &operation->unwanted_result;
    /* Adding 0 to the lock is the round trip. */
    if (call->kind == TRANSFER_COMPARE_SWAP && unfair_lock_should_yield(transfer)) {
        transfer->kind = TRANSFER_FETCH_ADD;
        transfer->operand = 0;
        transfer->done = swap_after_round_trip;
    }
}

/* With the lock held. Returns false if there is no memory. */
static bool launch(struct operation *operation)
{
    if (!transfer_start(from_btl(operation->endpoint), &operation->transfer)) {
        pool_put(&verbs.operations, operation);
        return false;
    }
    if (verbs.has_ulfm)
        ulfm_transfer_started(&operation->watched, lazy_of(operation->endpoint)->name,
                              operation->local_handle);
    return true;
}

static ALWAYS_INLINE int start(const struct call *call)
{
    /* On one host, osc/rdma 4.1 has no handle for shared memory. Once refused, it uses the CPU. */
    if (!call->remote_handle || !call->endpoint)
        return OPAL_ERR_NOT_SUPPORTED;
    verbs_lock();

    struct operation *operation = pool_get(&verbs.operations);
    if (operation)
        describe(operation, call);

    bool is_launched = operation && launch(operation);
    verbs_unlock();
    return is_launched ? OPAL_SUCCESS : OPAL_ERR_OUT_OF_RESOURCE;
}

static int put(mca_btl_base_module_t *module UNUSED, struct mca_btl_base_endpoint_t *endpoint,
               void *local, uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *remote_handle, size_t length, int flags UNUSED,
               int order UNUSED, mca_btl_base_rdma_completion_fn_t callback, void *context,
               void *data)
{
    return start(&(struct call){TRANSFER_PUT, endpoint, local, remote, local_handle, remote_handle,
                                length, callback, context, .data = data});
}

static int get(mca_btl_base_module_t *module UNUSED, struct mca_btl_base_endpoint_t *endpoint,
               void *local, uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *remote_handle, size_t length, int flags UNUSED,
               int order UNUSED, mca_btl_base_rdma_completion_fn_t callback, void *context,
               void *data)
{
    return start(&(struct call){TRANSFER_GET, endpoint, local, remote, local_handle, remote_handle,
                                length, callback, context, .data = data});
}

/*
 * Verbs has atomics only for aligned 64-bit integers. osc/rdma 4.1 does not check the alignment;
 * once refused, it gets and puts the word under its accumulate lock, as 5.0 does by itself.
 */
static bool is_plain_word(uint64_t remote, int flags)
{
    return remote % sizeof(uint64_t) == 0 &&
           !(flags & (MCA_BTL_ATOMIC_FLAG_32BIT | MCA_BTL_ATOMIC_FLAG_FLOAT));
}

static int fetch_and_op(mca_btl_base_module_t *module UNUSED,
                        struct mca_btl_base_endpoint_t *endpoint, void *local, uint64_t remote,
                        mca_btl_base_registration_handle_t *local_handle,
                        mca_btl_base_registration_handle_t *remote_handle,
                        mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order UNUSED,
                        mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    /* osc/rdma asks for operations that were never advertised, and then falls back. */
    if (op != MCA_BTL_ATOMIC_ADD || !is_plain_word(remote, flags))
        return OPAL_ERR_NOT_SUPPORTED;
    return start(&(struct call){TRANSFER_FETCH_ADD, endpoint, local, remote, local_handle,
                                remote_handle, sizeof operand, callback, context, data,
                                .operand = operand});
}

/*
 * osc/rdma releases its accumulate lock from inside the callback of a put. Without this function,
 * osc/rdma needs scratch memory for the result, and may wait there for progress to free some.
 */
static int op_without_fetch(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                            uint64_t remote, mca_btl_base_registration_handle_t *remote_handle,
                            mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                            mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    int status = fetch_and_op(module, endpoint, NULL, remote, NULL, remote_handle, op, operand,
                              flags, order, callback, context, data);

    /* After a refusal, too, osc/rdma would wait for progress inside that callback. */
    if (status == OPAL_ERR_OUT_OF_RESOURCE)
        verbs_abort("memory has run out, so a lock of a window cannot be released.");
    return status;
}

static int compare_and_swap(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *endpoint,
                            void *local, uint64_t remote,
                            mca_btl_base_registration_handle_t *local_handle,
                            mca_btl_base_registration_handle_t *remote_handle, uint64_t compare,
                            uint64_t value, int flags, int order UNUSED,
                            mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    mca_btl_base_registration_handle_t *borrowed = NULL;

    if (!is_plain_word(remote, flags))
        return OPAL_ERR_NOT_SUPPORTED;
    if (!remote_handle && single_host_swap_is_ours(remote))
        remote_handle = borrowed =
            verbs_module.btl_register_mem(module, endpoint, (void *)(uintptr_t)remote, sizeof value,
                                          MCA_BTL_REG_FLAG_REMOTE_ATOMIC);

    int status = start(&(struct call){TRANSFER_COMPARE_SWAP, endpoint, local, remote, local_handle,
                                      remote_handle, sizeof value, callback, context, data, value,
                                      compare, borrowed});
    if (status != OPAL_SUCCESS && borrowed)
        verbs_module.btl_deregister_mem(module, borrowed);
    return status;
}

void verbs_rdma_init(void)
{
    pool_init(&verbs.operations, sizeof(struct operation), 1);
    verbs_module.btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_CSWAP;
    verbs_module.btl_put = put;
    verbs_module.btl_get = get;
    verbs_module.btl_atomic_op = op_without_fetch;
    verbs_module.btl_atomic_fop = fetch_and_op;
    verbs_module.btl_atomic_cswap = compare_and_swap;
}
