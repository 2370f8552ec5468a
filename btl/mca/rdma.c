/* Puts, gets and atomics for Open MPI. */
#include "btl/mca/btl_verbs.h"

#include "btl/mca/memory/memory.h"
#include "btl/mca/workarounds/workarounds.h"

struct operation {
    struct transfer transfer;
    struct mca_btl_base_endpoint_t *endpoint;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
    uint64_t unwanted_result;
    mca_btl_base_registration_handle_t *borrowed; /* for a target that came without a handle */
};

static void complete(struct transfer *transfer, int error)
{
    struct operation *operation = (struct operation *)transfer;
    void *local = transfer->local == &operation->unwanted_result ? NULL : transfer->local;

    if (operation->borrowed) {
        verbs_unlock();
        verbs_module.btl_deregister_mem(&verbs_module, operation->borrowed);
        verbs_lock();
    }
    if (operation->callback && !verbs.finalizing) {
        verbs_unlock();
        operation->callback(&verbs_module, operation->endpoint, local, handle_of(transfer->region),
                            operation->context, operation->data, verbs_status(error));
        verbs_lock();
    }
    pool_put(&verbs.operations, operation);
}

static int start(struct operation *wanted, mca_btl_base_registration_handle_t *local_handle,
                 const mca_btl_base_registration_handle_t *remote_handle)
{
    /* On one host, 4.1's osc/rdma tries this on memory that it shares, and then uses the CPU. */
    if (!remote_handle || !wanted->endpoint)
        return OPAL_ERR_NOT_SUPPORTED;
    wanted->transfer.region = region_of(local_handle);
    wanted->transfer.done = complete;
    if (COMPAT_DYNAMIC_WINDOWS_DEADLOCK)
        dynamic_window_follow(wanted->endpoint, remote_handle, &wanted->transfer);
    verbs_lock();
    /* Under the lock, as the handle of a window of our own is the live one. */
    memcpy(&wanted->transfer.handle, remote_handle, sizeof wanted->transfer.handle);

    struct operation *operation = pool_get(&verbs.operations);
    if (operation) {
        *operation = *wanted;
        if (!operation->transfer.local && operation->transfer.kind == TRANSFER_FETCH_ADD)
            operation->transfer.local = &operation->unwanted_result;
        if (!transfer_start(from_btl(operation->endpoint), &operation->transfer)) {
            pool_put(&verbs.operations, operation);
            operation = NULL;
        }
    }
    verbs_unlock();
    return operation ? OPAL_SUCCESS : OPAL_ERR_OUT_OF_RESOURCE;
}

static int put(mca_btl_base_module_t *module UNUSED, struct mca_btl_base_endpoint_t *endpoint,
               void *local, uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *remote_handle, size_t length, int flags UNUSED,
               int order UNUSED, mca_btl_base_rdma_completion_fn_t callback, void *context,
               void *data)
{
    const struct transfer transfer = {TRANSFER_PUT, .local = local, .remote = remote,
                                      .length = length};

    return start(&(struct operation){transfer, endpoint, callback, context, .data = data},
                 local_handle, remote_handle);
}

static int get(mca_btl_base_module_t *module UNUSED, struct mca_btl_base_endpoint_t *endpoint,
               void *local, uint64_t remote, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *remote_handle, size_t length, int flags UNUSED,
               int order UNUSED, mca_btl_base_rdma_completion_fn_t callback, void *context,
               void *data)
{
    const struct transfer transfer = {TRANSFER_GET, .local = local, .remote = remote,
                                      .length = length};

    return start(&(struct operation){transfer, endpoint, callback, context, .data = data},
                 local_handle, remote_handle);
}

static bool is_plain_word(int flags)
{
    return !(flags & (MCA_BTL_ATOMIC_FLAG_32BIT | MCA_BTL_ATOMIC_FLAG_FLOAT));
}

static int fetch_and_op(mca_btl_base_module_t *module UNUSED,
                        struct mca_btl_base_endpoint_t *endpoint, void *local, uint64_t remote,
                        mca_btl_base_registration_handle_t *local_handle,
                        mca_btl_base_registration_handle_t *remote_handle,
                        mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order UNUSED,
                        mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    const struct transfer transfer = {TRANSFER_FETCH_ADD, .local = local, .remote = remote,
                                      .length = sizeof operand, .operand = operand};

    /* osc/rdma asks for operations that were never advertised, and then falls back. */
    if (op != MCA_BTL_ATOMIC_ADD || !is_plain_word(flags))
        return OPAL_ERR_NOT_SUPPORTED;
    return start(&(struct operation){transfer, endpoint, callback, context, .data = data},
                 local_handle, remote_handle);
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
    const struct transfer transfer = {TRANSFER_COMPARE_SWAP,  .local = local,   .remote = remote,
                                      .length = sizeof value, .operand = value, .compare = compare};

    if (!is_plain_word(flags))
        return OPAL_ERR_NOT_SUPPORTED;

    struct operation swap = {transfer, endpoint, callback, context, .data = data};
    if (!remote_handle && single_host_swap_is_ours(remote))
        remote_handle = swap.borrowed =
            verbs_module.btl_register_mem(module, endpoint, (void *)(uintptr_t)remote, sizeof value,
                                          MCA_BTL_REG_FLAG_REMOTE_ATOMIC);

    int status = start(&swap, local_handle, remote_handle);
    if (status != OPAL_SUCCESS && swap.borrowed)
        verbs_module.btl_deregister_mem(module, swap.borrowed);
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
