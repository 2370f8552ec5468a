/*
 * From an ioctl or a write to the handler of its command. libibverbs tries the newer ioctl methods
 * first. Where we answer EPROTONOSUPPORT it falls back to the older commands, which we have.
 */
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define EXTENDED(name) (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_##name)
#define METHOD(object, method) ((uint32_t)(object) << 16 | (method))

enum { LONGEST_PART = 1024 };

struct bytes {
    void *start;
    size_t size;
};

static const struct {
    uint32_t number;
    command_handler *handler;
} commands[] = {
    {IB_USER_VERBS_CMD_GET_CONTEXT, get_context},
    {IB_USER_VERBS_CMD_QUERY_DEVICE, query_device},
    {EXTENDED(QUERY_DEVICE), query_device},
    {IB_USER_VERBS_CMD_QUERY_PORT, query_port},
    {IB_USER_VERBS_CMD_ALLOC_PD, alloc_pd},
    {IB_USER_VERBS_CMD_DEALLOC_PD, dealloc_pd},
    {IB_USER_VERBS_CMD_REG_MR, reg_mr},
    {IB_USER_VERBS_CMD_DEREG_MR, dereg_mr},
    {IB_USER_VERBS_CMD_CREATE_AH, create_ah},
    {IB_USER_VERBS_CMD_DESTROY_AH, destroy_ah},
    {IB_USER_VERBS_CMD_OPEN_XRCD, open_xrcd},
    {IB_USER_VERBS_CMD_CLOSE_XRCD, close_xrcd},
    {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, create_comp_channel},
    {IB_USER_VERBS_CMD_CREATE_CQ, create_cq},
    {EXTENDED(CREATE_CQ), create_cq_ex},
    {IB_USER_VERBS_CMD_RESIZE_CQ, resize_cq},
    {IB_USER_VERBS_CMD_DESTROY_CQ, destroy_cq},
    {IB_USER_VERBS_CMD_CREATE_SRQ, create_srq},
    {IB_USER_VERBS_CMD_CREATE_XSRQ, create_xsrq},
    {IB_USER_VERBS_CMD_MODIFY_SRQ, modify_srq},
    {IB_USER_VERBS_CMD_QUERY_SRQ, query_srq},
    {IB_USER_VERBS_CMD_DESTROY_SRQ, destroy_srq},
    {IB_USER_VERBS_CMD_CREATE_QP, create_qp},
    {EXTENDED(CREATE_QP), create_qp_ex},
    {IB_USER_VERBS_CMD_OPEN_QP, open_qp},
    {IB_USER_VERBS_CMD_MODIFY_QP, modify_qp},
    {EXTENDED(MODIFY_QP), modify_qp},
    {IB_USER_VERBS_CMD_QUERY_QP, query_qp},
    {IB_USER_VERBS_CMD_DESTROY_QP, destroy_qp},
};

/* Copies what fits, and fills the rest with zeros. */
static void copy_padded(struct bytes to, struct bytes from)
{
    if (to.size)
        memset(to.start, 0, to.size);
    if (to.size && from.size)
        memcpy(to.start, from.start, MIN(to.size, from.size));
}

static void serve_doorbells(const struct process *process)
{
    LOCK_UNTIL_RETURN();

    doorbells_serve(process);
}

void softib_rest(void)
{
    if (site_process())
        serve_doorbells(NULL);
}

void softib_hold(bool is_held)
{
    if (site_process()) {
        LOCK_UNTIL_RETURN();

        fabric->doorbells.held = is_held;
    }
}

/* Each pair has the part for uverbs, and then the part for mlx5. */
static int run_command(struct device *device, uint32_t number, const struct bytes in[2],
                       const struct bytes out[2])
{
    _Alignas(uint64_t) char inputs[2][LONGEST_PART], outputs[2][LONGEST_PART] = {0};
    const struct command command = {
        device, inputs[0], inputs[1], outputs[0], outputs[1], out[0].size,
    };
    int error = EOPNOTSUPP;

    for (int part = 0; part < 2; part++)
        copy_padded((struct bytes){inputs[part], LONGEST_PART}, in[part]);
    /* An adapter is far quicker to see a doorbell than its firmware is to run a command. */
    serve_doorbells(device_owner(device));
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++)
        if (commands[i].number == number)
            error = commands[i].handler(&command);
    for (int part = 0; part < 2 && !error; part++)
        copy_padded(out[part], (struct bytes){outputs[part], LONGEST_PART});
    return error;
}

/* libibverbs sends every command by ioctl. A client writes one to get round the provider. */
int driver_write(struct device *device, const void *data, size_t size)
{
    struct {
        struct ib_uverbs_cmd_hdr header;
        struct ib_uverbs_destroy_qp body;
    } request;

    if (size < sizeof(request.header))
        return EINVAL;
    copy_padded((struct bytes){&request, sizeof(request)}, (struct bytes){(void *)data, size});
    if (request.header.command != IB_USER_VERBS_CMD_DESTROY_QP)
        return EOPNOTSUPP;
    if (request.header.in_words * sizeof(uint32_t) != size)
        return EINVAL;
    if (size < sizeof(request) || !request.header.out_words)
        return ENOSPC;
    return run_command(device, request.header.command,
                       (struct bytes[2]){{&request.body, sizeof(request.body)}},
                       (struct bytes[2]){{(void *)(uintptr_t)request.body.response,
                                          sizeof(struct ib_uverbs_destroy_qp_resp)}});
}

static struct ib_uverbs_attr *find_attribute(struct ib_uverbs_ioctl_hdr *header, uint16_t id)
{
    for (int i = 0; i < header->num_attrs; i++)
        if (header->attrs[i].attr_id == id)
            return &header->attrs[i];
    return NULL;
}

static uint64_t value_of(struct ib_uverbs_ioctl_hdr *header, uint16_t id)
{
    const struct ib_uverbs_attr *attribute = find_attribute(header, id);

    return attribute ? attribute->data : 0;
}

/* An input of up to 8 bytes is in the attribute itself. */
static struct bytes input_of(struct ib_uverbs_ioctl_hdr *header, uint16_t id)
{
    struct ib_uverbs_attr *attribute = find_attribute(header, id);

    if (!attribute)
        return (struct bytes){0};
    if (attribute->len <= sizeof(attribute->data))
        return (struct bytes){&attribute->data, attribute->len};
    return (struct bytes){(void *)(uintptr_t)attribute->data, attribute->len};
}

static struct bytes output_of(struct ib_uverbs_ioctl_hdr *header, uint16_t id)
{
    struct ib_uverbs_attr *attribute = find_attribute(header, id);

    if (!attribute)
        return (struct bytes){0};
    attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
    return (struct bytes){(void *)(uintptr_t)attribute->data, attribute->len};
}

static void answer(struct ib_uverbs_ioctl_hdr *header, uint16_t id, void *value, size_t size)
{
    copy_padded(output_of(header, id), (struct bytes){value, size});
}

static int invoke_write(struct device *device, struct ib_uverbs_ioctl_hdr *header)
{
    const struct bytes in[] = {input_of(header, UVERBS_ATTR_CORE_IN),
                               input_of(header, UVERBS_ATTR_UHW_IN)};
    const struct bytes out[] = {output_of(header, UVERBS_ATTR_CORE_OUT),
                                output_of(header, UVERBS_ATTR_UHW_OUT)};

    /* The library sends an empty command to find out whether this method exists. */
    if (!in[0].size)
        return ENOSPC;
    return run_command(device, value_of(header, UVERBS_ATTR_WRITE_CMD), in, out);
}

static int query_gid_entry(struct device *device, struct ib_uverbs_ioctl_hdr *header)
{
    struct ibv_gid_entry entry;
    int error =
        ibv_query_gid_ex(device->context, value_of(header, UVERBS_ATTR_QUERY_GID_ENTRY_PORT),
                         value_of(header, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX), &entry, 0);

    if (!error)
        answer(header, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, &entry, sizeof(entry));
    return error;
}

static int query_gid_table(struct device *device, struct ib_uverbs_ioctl_hdr *header)
{
    struct bytes table = output_of(header, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
    size_t entry_size = value_of(header, UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE);
    int64_t count = entry_size ? _ibv_query_gid_table(device->context, table.start,
                                                      table.size / entry_size, 0, entry_size)
                               : -EINVAL;

    if (count < 0)
        return -count;
    answer(header, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, &count, sizeof(count));
    return 0;
}

/* A UAR's handle is its page id. */
static int alloc_uar(struct device *device, struct ib_uverbs_ioctl_hdr *header)
{
    LOCK_UNTIL_RETURN();
    struct ib_uverbs_attr *handle = find_attribute(header, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE);
    struct context *context = context_behind(device->context);
    uint32_t length = getpagesize();
    struct object *uar;
    uint64_t offset;

    if (!handle || context->dead)
        return handle ? EIO : EINVAL;
    uar = uar_new(&context->mailbox.object);
    offset = uar_offset(uar);
    handle->data = uar->number;
    answer(header, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, &offset, sizeof(offset));
    answer(header, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, &length, sizeof(length));
    answer(header, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, &uar->number, sizeof(uar->number));
    return 0;
}

static int destroy_uar(struct device *device, struct ib_uverbs_ioctl_hdr *header)
{
    LOCK_UNTIL_RETURN();
    struct object *uar = uar_find(&context_behind(device->context)->mailbox.object,
                                  value_of(header, MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE));

    if (!uar || uar->users)
        return uar ? EBUSY : ENOENT;
    object_destroy(uar);
    return 0;
}

/* Of the firmware's commands we have two, and of their replies only these bytes. */
struct firmware_query {
    uint16_t opcode, modifier;
    size_t order_byte; /* the promise of ordered placement */
    size_t bond_byte;  /* how many ports are bonded; 0 if the reply does not say */
};

static int ask_firmware(const struct device *device, struct firmware_query known, struct bytes in,
                        struct bytes out)
{
    enum { ORDER_BIT = 0x20 };
    __be16 words[4];

    copy_padded((struct bytes){words, sizeof(words)}, in);
    if (be16toh(words[0]) != known.opcode || be16toh(words[3]) != known.modifier ||
        out.size <= MAX(known.order_byte, known.bond_byte))
        return EINVAL;
    memset(out.start, 0, out.size);
    ((char *)out.start)[known.order_byte] = device_profile(device).promises_order ? ORDER_BIT : 0;
    if (known.bond_byte && fabric->profile.bonded)
        ((char *)out.start)[known.bond_byte] = ARRAY_LENGTH(fabric->stats.member_bytes);
    return 0;
}

int driver_ioctl(struct device *device, struct ib_uverbs_ioctl_hdr *header)
{
    static const struct firmware_query current_general_capabilities = {0x100, 1, 28, 95};
    static const struct firmware_query qp_context = {0x50b, 0, 35, 0};

    switch (METHOD(header->object_id, header->method_id)) {
    case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE):
        return invoke_write(device, header);
    case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY):
        return query_gid_entry(device, header);
    case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE):
        return query_gid_table(device, header);
    case METHOD(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC):
        return alloc_uar(device, header);
    case METHOD(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY):
        return destroy_uar(device, header);
    case METHOD(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER):
        return ask_firmware(device, current_general_capabilities,
                            input_of(header, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN),
                            output_of(header, MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT));
    case METHOD(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY):
        if (!handle_lookup(device, OBJECT_QP, value_of(header, MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE)))
            return ENOENT;
        return ask_firmware(device, qp_context,
                            input_of(header, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN),
                            output_of(header, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT));
    default:
        return EPROTONOSUPPORT;
    }
}
