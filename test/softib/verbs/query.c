/* What a device and its ports say about themselves. */
#include <endian.h>
#include <stdio.h>
#include <string.h>

#include "handle.h"

enum { PHYSICAL_POLLING = 2, PHYSICAL_LINK_UP = 5 };

/* libibverbs exports this for ibv_devinfo, and installs no header for it. */
enum sysfs_gid_type { SYSFS_GID_IB_OR_ROCE_V1, SYSFS_GID_ROCE_V2 };
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index,
                       enum sysfs_gid_type *type);

static void copy_extensible(void *to, size_t to_size, const void *from, size_t from_size)
{
    memset(to, 0, to_size);
    memcpy(to, from, MIN(to_size, from_size));
}

EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    LOCK_UNTIL_RETURN();
    const struct object *object = &context_behind(context)->mailbox.object;
    const struct profile own = adapter_profile(object->adapter), *profile = &own;
    int error = command_error(VERB_QUERY_DEVICE, object);

    if (error)
        return verb_result(error);
    *device_attr = (struct ibv_device_attr){
        .fw_ver = PROJECT_VERSION,
        .node_guid = adapter_guid(object->adapter),
        .sys_image_guid = adapter_guid(object->adapter),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~UINT64_C(0xfff),
        .vendor_id = profile->vendor_id,
        .vendor_part_id = profile->part_id,
        .max_qp = profile->max_qp,
        .max_qp_wr = profile->max_qp_wr,
        /* Like Soft-RoCE, the RoCE profile advertises path migration and refuses it. */
        .device_cap_flags = IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_PORT_ACTIVE_EVENT |
                            IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                            (profile->xrc ? IBV_DEVICE_XRC : 0),
        .max_sge = profile->max_sge,
        .max_sge_rd = profile->max_sge,
        .max_cq = MANY,
        .max_cqe = profile->max_cqe,
        .max_mr = profile->max_mr,
        .max_pd = MANY,
        .max_qp_rd_atom = profile->max_rd_atomic,
        .max_res_rd_atom = profile->max_rd_atomic * profile->max_qp,
        .max_qp_init_rd_atom = profile->max_rd_atomic,
        .atomic_cap = profile->atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
        .max_ah = MANY,
        .max_srq = profile->max_srq_wr ? MANY : 0,
        .max_srq_wr = profile->max_srq_wr,
        .max_srq_sge = profile->max_srq_wr ? profile->max_sge : 0,
        .max_pkeys = PKEY_TABLE_LENGTH,
        .phys_port_cnt = fabric->ports_per_adapter,
    };
    return 0;
}

int verbs_query_device_ex(struct ibv_context *verbs,
                          UNUSED const struct ibv_query_device_ex_input *input,
                          struct ibv_device_attr_ex *attr, size_t size)
{
    struct ibv_device_attr_ex all = {.phys_port_cnt_ex = fabric->ports_per_adapter};
    int error = ibv_query_device(verbs, &all.orig_attr);

    all.device_cap_flags_ex = all.orig_attr.device_cap_flags;
    if (!error)
        copy_extensible(attr, size, &all, sizeof(all));
    return error;
}

/* Returns NULL with errno set. */
static const struct port *queried_port(enum verb verb, struct ibv_context *verbs, uint32_t number)
{
    const struct object *object = &context_behind(verbs)->mailbox.object;

    if (verb_result(command_error(verb, object)) || verb_result(port_exists(number) ? 0 : EINVAL))
        return NULL;
    return adapter_port(object->adapter, number);
}

/* A subnet's manager runs on its first port. */
static uint16_t sm_lid_of(const struct port *port)
{
    int index = 0;

    while (port_at(index)->subnet != port->subnet)
        index++;
    return port_first_lid(port_at(index));
}

static struct ibv_port_attr describe_port(const struct port *port)
{
    const struct profile *profile = &fabric->profile;

    return (struct ibv_port_attr){
        .state = port->up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = port->mtu,
        .gid_tbl_len = GID_TABLE_LENGTH,
        .port_cap_flags = profile->roce ? IBV_PORT_IP_BASED_GIDS : IBV_PORT_AUTO_MIGR_SUP,
        .max_msg_sz = profile->max_message,
        .pkey_tbl_len = PKEY_TABLE_LENGTH,
        .lid = port->lid,
        .sm_lid = sm_lid_of(port),
        .lmc = fabric->lmc,
        .max_vl_num = 1,
        .active_width = adapter_profile(port->adapter).width,
        .active_speed = profile->speed,
        .phys_state = port->up ? PHYSICAL_LINK_UP : PHYSICAL_POLLING,
        .link_layer = profile->roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = profile->roce ? IBV_QPF_GRH_REQUIRED : 0,
    };
}

int verbs_query_port(struct ibv_context *verbs, uint8_t number, struct ibv_port_attr *attr,
                     size_t size)
{
    LOCK_UNTIL_RETURN();
    const struct port *port = queried_port(VERB_QUERY_PORT, verbs, number);
    struct ibv_port_attr all;

    if (!port)
        return errno;
    fabric->stats.port_queries++;
    all = describe_port(port);
    copy_extensible(attr, size, &all, sizeof(all));
    return 0;
}

EXPORTED int(ibv_query_port)(struct ibv_context *context, uint8_t port_num,
                             struct _compat_ibv_port_attr *port_attr)
{
    return verbs_query_port(context, port_num, (struct ibv_port_attr *)port_attr,
                            offsetof(struct ibv_port_attr, port_cap_flags2));
}

static void describe_gid(struct ibv_gid_entry *entry, size_t size, const struct port *port,
                         uint32_t index)
{
    struct ibv_gid_entry all = {
        .gid = port->gids[index].gid,
        .gid_index = index,
        .port_num = port->number,
        .gid_type = port->gids[index].type,
    };

    copy_extensible(entry, size, &all, sizeof(all));
}

EXPORTED int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                               struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    LOCK_UNTIL_RETURN();
    const struct port *port = queried_port(VERB_QUERY_GID, context, port_num);

    if (!port)
        return errno;
    if (flags || gid_index >= GID_TABLE_LENGTH)
        return verb_result(EINVAL);
    if (!port->gids[gid_index].present)
        return verb_result(ENODATA);
    describe_gid(entry, entry_size, port, gid_index);
    return 0;
}

EXPORTED ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                                      size_t max_entries, uint32_t flags, size_t entry_size)
{
    LOCK_UNTIL_RETURN();
    const struct port *first = queried_port(VERB_QUERY_GID_TABLE, context, 1);
    size_t count = 0;

    if (!first)
        return -errno;
    if (flags)
        return -EINVAL;
    for (const struct port *port = first; port < first + fabric->ports_per_adapter; port++) {
        for (int i = 0; i < GID_TABLE_LENGTH; i++) {
            if (!port->gids[i].present)
                continue;
            if (count == max_entries)
                return -EINVAL;
            describe_gid((void *)((char *)entries + count++ * entry_size), entry_size, port, i);
        }
    }
    return count;
}

/* The older calls read a hole as zeros. */
static int query_gid_or_hole(struct ibv_context *context, uint8_t port_num, uint32_t index,
                             struct ibv_gid_entry *entry)
{
    int error;

    memset(entry, 0, sizeof(*entry));
    error = _ibv_query_gid_ex(context, port_num, index, entry, 0, sizeof(*entry));
    return error && error != ENODATA ? -1 : 0;
}

EXPORTED int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
                           union ibv_gid *gid)
{
    struct ibv_gid_entry entry;
    int result = query_gid_or_hole(context, port_num, index, &entry);

    *gid = entry.gid;
    return result;
}

EXPORTED int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index,
                                enum sysfs_gid_type *type)
{
    struct ibv_gid_entry entry;
    int result = query_gid_or_hole(context, port_num, index, &entry);

    *type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? SYSFS_GID_ROCE_V2 : SYSFS_GID_IB_OR_ROCE_V1;
    return result;
}

EXPORTED int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    LOCK_UNTIL_RETURN();
    const struct port *port = queried_port(VERB_QUERY_PKEY, context, port_num);

    if (!port || verb_result(index >= 0 && index < PKEY_TABLE_LENGTH ? 0 : EINVAL))
        return -1;
    *pkey = htobe16(port->pkeys[index]);
    return 0;
}

EXPORTED int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
    __be16 entry;

    for (int index = 0; ibv_query_pkey(context, port_num, index, &entry) == 0; index++)
        if (entry == pkey)
            return index;
    return -1;
}
