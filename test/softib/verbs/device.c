/* Listing, opening and closing devices. */
#include <stdio.h>
#include <unistd.h>

#include "handle.h"
#include "test/softib/control.h"

struct device {
    struct ibv_device verbs;
    char provider_data[256]; /* libmlx5 reads here to see whether a device is its own */
    int host, index;
};

/* Never freed, as a context outlives the list that named its device. */
static struct device devices[MAX_HOSTS][MAX_ADAPTERS + 1];

static struct ibv_device *describe_device(int host, int index)
{
    struct device *device = &devices[host][index];
    struct ibv_device *verbs = &device->verbs;

    if (verbs->name[0])
        return verbs;
    device->host = host;
    device->index = index;
    verbs->node_type = IBV_NODE_CA;
    verbs->transport_type = IBV_TRANSPORT_IB;
    if (index == LOCKED_DEVICE)
        snprintf(verbs->name, sizeof(verbs->name), "softib_locked");
    else
        snprintf(verbs->name, sizeof(verbs->name), "softib%d", index);
    snprintf(verbs->dev_name, sizeof(verbs->dev_name), "softib%d", index);
    snprintf(verbs->dev_path, sizeof(verbs->dev_path), "/sys/class/infiniband_verbs/softib%d",
             index);
    snprintf(verbs->ibdev_path, sizeof(verbs->ibdev_path), "%s/class/infiniband/softib%d",
             getenv(SYSFS_VARIABLE) ? getenv(SYSFS_VARIABLE) : "/sys", index);
    return verbs;
}

static int list_devices(int host, struct ibv_device **list, int *count)
{
    LOCK_UNTIL_RETURN();

    if (fabric->profile.lists_locked_device)
        list[(*count)++] = describe_device(host, LOCKED_DEVICE);
    for (int i = 0; i < fabric->adapters_per_host; i++)
        if (!adapter_at(adapter_find(host, i))->lost)
            list[(*count)++] = describe_device(host, i);
    return call_injected_error(VERB_GET_DEVICE_LIST, host);
}

EXPORTED struct ibv_device **(ibv_get_device_list)(int *num_devices)
{
    const struct process *process = site_process();
    struct ibv_device **list = calloc(MAX_ADAPTERS + 2, sizeof(*list));
    int count = 0, error = process ? ENOMEM : ENOSYS;

    if (process && list)
        error = list_devices(process->host, list, &count);
    if (num_devices)
        *num_devices = error ? 0 : count;
    return handle_result(list, error);
}

EXPORTED void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

EXPORTED const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

EXPORTED int ibv_get_device_index(struct ibv_device *device)
{
    return ((struct device *)device)->index;
}

EXPORTED __be64 ibv_get_device_guid(struct ibv_device *device)
{
    const struct device *own = (struct device *)device;

    return adapter_guid(adapter_find(own->host, own->index));
}

static int open_context(struct context_handle *handle, const struct device *device,
                        struct process *process)
{
    LOCK_UNTIL_RETURN();
    int adapter = adapter_find(device->host, device->index);
    int error = call_injected_error(VERB_OPEN_DEVICE, device->host);

    if (error)
        return error;
    if (device->index == LOCKED_DEVICE)
        return EACCES;
    if (adapter < 0 || adapter_at(adapter)->lost)
        return ENODEV;
    if (device->host != process->host)
        return misuse("ibv_open_device", "the device is on host %d, and the caller on host %d",
                      device->host, process->host);
    handle->ref = ref_of(context_new(process, adapter, &handle->verbs.context));
    return 0;
}

EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct process *process = site_process();
    struct context_handle *handle = process ? handle_new(sizeof(*handle)) : NULL;
    struct ibv_context *verbs;
    int error;

    if (!handle)
        return handle_result(NULL, process ? ENOMEM : ENODEV);
    handle->verbs.sz = sizeof(handle->verbs);
    handle->verbs.query_port = verbs_query_port;
    handle->verbs.query_device_ex = verbs_query_device_ex;
    handle->verbs.open_xrcd = verbs_open_xrcd;
    handle->verbs.close_xrcd = verbs_close_xrcd;
    handle->verbs.create_srq_ex = verbs_create_srq_ex;
    handle->verbs.get_srq_num = verbs_get_srq_num;
    handle->verbs.create_qp_ex = verbs_create_qp_ex;
    handle->verbs.open_qp = verbs_open_qp;
    verbs = &handle->verbs.context;
    verbs->device = device;
    verbs->cmd_fd = -1;
    verbs->num_comp_vectors = 1;
    verbs->abi_compat = __VERBS_ABI_IS_EXTENDED;
    verbs->ops.poll_cq = verbs_poll_cq;
    verbs->ops.req_notify_cq = verbs_req_notify_cq;
    verbs->ops.post_send = verbs_post_send;
    verbs->ops.post_recv = verbs_post_recv;
    verbs->ops.post_srq_recv = verbs_post_srq_recv;

    error = open_context(handle, (struct device *)device, process);
    if (!error)
        error = mailbox_open(at(handle->ref), &verbs->async_fd);
    return error ? handle_result(handle, error) : verbs;
}

EXPORTED int ibv_close_device(struct ibv_context *context)
{
    site_step(SOFTIB_STEP_CONTROL);
    arena_lock();
    object_destroy(&context_behind(context)->mailbox.object);
    arena_unlock();
    close(context->async_fd);
    free(CONTAINER_OF(context, struct context_handle, verbs.context));
    return 0;
}

/* Memory is reached through its owner's page tables, so a fork takes nothing from the parent. */
EXPORTED enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

EXPORTED int ibv_fork_init(void)
{
    return 0;
}
