/* Puts, gets and atomics for Open MPI, and the memory that they use, through its cache. */
#include "btl/mca/btl_verbs.h"

#include "btl/device/region.h"
#include "btl/rma/transfer.h"

struct registration {
    mca_rcache_base_registration_t base;
    struct region *region;
};

struct operation {
    struct transfer transfer;
    struct mca_btl_base_endpoint_t *endpoint;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
    bool awaits_own_lock;
    mca_btl_base_registration_handle_t *borrowed; /* for a target that came without a handle */
};

static struct region *region_of(mca_btl_base_registration_handle_t *handle)
{
    return handle ? CONTAINER_OF(handle, struct region, handle) : NULL;
}

static mca_btl_base_registration_handle_t *handle_of(struct region *region)
{
    return region ? (mca_btl_base_registration_handle_t *)&region->handle : NULL;
}

static int open_region(void *context UNUSED, void *address, size_t length,
                       mca_rcache_base_registration_t *base)
{
    int32_t rights = base->access_flags;
    unsigned access = (rights & MCA_RCACHE_ACCESS_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
                      (rights & MCA_RCACHE_ACCESS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
                      (rights & MCA_RCACHE_ACCESS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
                      (rights & MCA_RCACHE_ACCESS_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);

    /* Only verbs_reclaim asks for this, and it holds the lock. */
    if (base->flags & MCA_RCACHE_FLAGS_CACHE_BYPASS)
        return OPAL_ERR_NOT_SUPPORTED;
    verbs_lock();
    regions_sweep(verbs.transport);
    struct region *region = region_open(verbs.transport, address, length, access);
    verbs_unlock();
    if (!region)
        return OPAL_ERR_OUT_OF_RESOURCE;
    region->owner = base;
    ((struct registration *)base)->region = region;
    return OPAL_SUCCESS;
}

/* The cache may hold its lock here, and we evict while holding ours: so this must not take ours. */
static int retire_region(void *context UNUSED, mca_rcache_base_registration_t *base)
{
    region_retire(verbs.transport, ((struct registration *)base)->region);
    return OPAL_SUCCESS;
}

void verbs_reclaim(void *context UNUSED)
{
    mca_rcache_base_registration_t *never;

    if (!verbs.rcache)
        return;
    /* The cache lets go of freed buffers only when it is asked to register something. */
    verbs.rcache->rcache_register(verbs.rcache, &never, 1, MCA_RCACHE_FLAGS_CACHE_BYPASS, 0,
                                  &never);
    verbs.rcache->rcache_evict(verbs.rcache);
}

bool verbs_rcache_open(void)
{
    mca_rcache_base_resources_t resources = {.cache_name = "btl.verbs",
                                             .sizeof_reg = sizeof(struct registration),
                                             .register_mem = open_region,
                                             .deregister_mem = retire_region};

    verbs.rcache = mca_rcache_base_module_create("grdma", NULL, &resources);
    if (verbs.rcache)
        verbs_hooks_start();
    else
        log_notice(&verbs_log, "Open MPI's registration cache is missing. Do not exclude grdma "
                               "from the rcache parameter.");
    return verbs.rcache;
}

void verbs_rcache_close(void)
{
    verbs_hooks_stop();
    if (verbs.rcache)
        mca_rcache_base_module_destroy(verbs.rcache);
    verbs.rcache = NULL;
}

static mca_btl_base_registration_handle_t *
register_memory(mca_btl_base_module_t *module UNUSED,
                struct mca_btl_base_endpoint_t *endpoint UNUSED, void *address, size_t length,
                uint32_t flags)
{
    mca_rcache_base_registration_t *base;

    verbs_hooks_check();
    if (verbs.rcache->rcache_register(verbs.rcache, address, length, 0,
                                      flags & MCA_BTL_REG_FLAG_ACCESS_ANY, &base) != OPAL_SUCCESS)
        return NULL;

    struct region *region = ((struct registration *)base)->region;
    verbs_lock();
    region_refresh(verbs.transport, region);
    verbs_unlock();
    return handle_of(region);
}

static int deregister_memory(mca_btl_base_module_t *module UNUSED,
                             mca_btl_base_registration_handle_t *handle)
{
    int status = verbs.rcache->rcache_deregister(verbs.rcache, region_of(handle)->owner);

    verbs_lock();
    regions_sweep(verbs.transport);
    verbs_unlock();
    return status;
}

static void complete(struct transfer *transfer, int error)
{
    struct operation *operation = (struct operation *)transfer;

    if (operation->awaits_own_lock)
        *(uint64_t *)transfer->local &= ~OSC_EXCLUSIVE_LOCK;
    if (operation->borrowed) {
        verbs_unlock();
        deregister_memory(&verbs_module, operation->borrowed);
        verbs_lock();
    }
    if (operation->callback && !verbs.finalizing) {
        verbs_unlock();
        operation->callback(&verbs_module, operation->endpoint, transfer->local,
                            handle_of(transfer->region), operation->context, operation->data,
                            verbs_status(error));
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
    wanted->awaits_own_lock =
        COMPAT_DYNAMIC_WINDOWS_DEADLOCK && osc_awaits_own_lock(wanted->endpoint, &wanted->transfer);
    verbs_lock();
    /* Under the lock, as the handle of a window of our own is the live one. */
    memcpy(&wanted->transfer.handle, remote_handle, sizeof wanted->transfer.handle);

    struct operation *operation = pool_get(&verbs.operations);
    if (operation) {
        *operation = *wanted;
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
    if (!remote_handle && osc_swap_is_ours(remote))
        remote_handle = swap.borrowed =
            register_memory(module, endpoint, (void *)(uintptr_t)remote, sizeof value,
                            MCA_BTL_REG_FLAG_REMOTE_ATOMIC);

    int status = start(&swap, local_handle, remote_handle);
    if (status != OPAL_SUCCESS && swap.borrowed)
        deregister_memory(module, swap.borrowed);
    return status;
}

void verbs_rdma_init(void)
{
    pool_init(&verbs.operations, sizeof(struct operation), 1);
    verbs_module.btl_registration_handle_size = sizeof(struct region_handle);
    verbs_module.btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_CSWAP;
    verbs_module.btl_register_mem = register_memory;
    verbs_module.btl_deregister_mem = deregister_memory;
    verbs_module.btl_put = put;
    verbs_module.btl_get = get;
    verbs_module.btl_atomic_fop = fetch_and_op;
    verbs_module.btl_atomic_cswap = compare_and_swap;
}
