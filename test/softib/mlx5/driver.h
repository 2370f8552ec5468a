/*
 * The kernel's uverbs and mlx5 drivers, preloaded below the real libibverbs and libmlx5. Each
 * command is decoded and handed to softib's own verbs, so it meets the same checks and faults. Here
 * every ibv_* function is softib's: exports.map hides them from the client.
 */
#ifndef SOFTIB_MLX5_DRIVER_H
#define SOFTIB_MLX5_DRIVER_H

#include <rdma/mlx5-abi.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/queue.h>

#include "test/softib/model/qp.h"
#include "test/softib/verbs/handle.h"

/* What the kernel keeps about a QP, CQ or SRQ. It is the user context of softib's own handle. */
struct user_object {
    LIST_ENTRY(user_object) link;
    uint64_t user_handle;                     /* names the object in its events */
    uint32_t async_events, completion_events; /* how many the client has read */
    size_t pinned_bytes;                      /* of the queue's buffer */
    uintptr_t record_page;                    /* of its doorbell record, or 0 */
};

/* An opening of /dev/infiniband/uverbsN. */
struct device {
    struct ibv_context *context;
    LIST_HEAD(, user_object) objects; /* under the fabric's lock */
};

static inline struct profile device_profile(const struct device *device)
{
    return adapter_profile(context_behind(device->context)->mailbox.object.adapter);
}

/* files.c: the descriptors that a client gets from us */

enum file_kind { FILE_OTHER, FILE_DEVICE, FILE_ASYNC_EVENTS, FILE_CHANNEL };

struct file {
    enum file_kind kind;
    pid_t pid;
    struct device *device;
    struct ibv_comp_channel *channel;
};

/* Returns NULL for any other descriptor. */
const struct file *file_find(int fd);
/* Each returns a new descriptor, or -1 with errno set. */
int file_open_device(int adapter);
int file_duplicate(int fd, struct file file);
/* Destroys what the descriptor stands for, just before the descriptor is closed. */
void file_release(int fd);
/* Reads one event. */
ssize_t file_read(const struct file *file, void *buffer, size_t size);

/* sysfs.c */

/* Returns true, with the result of open() in `fd`, for a file whose contents come from the model.
 */
bool sysfs_open(const char *path, int *fd);

/* objects.c */

struct process *device_owner(const struct device *device);
/* softib's ibv_* structure for a handle that the client gives, or NULL. */
void *handle_lookup(const struct device *device, enum object_kind kind, uint32_t handle);
/* Pins the queue's buffer and doorbell record, unless `size` is 0. Returns NULL with errno set. */
struct user_object *user_object_new(struct device *device, uint64_t user_handle,
                                    const struct client_queue *queue, size_t size);
/* Charges a buffer of `size` bytes in place of the present one. Returns 0 or ENOMEM. */
int user_object_repin(struct device *device, struct user_object *object, char *buffer, size_t size);
/* Leaves errno as it is. */
void user_object_free(struct device *device, struct user_object *object);

/* dispatch.c */

/* Each returns 0 or an errno. */
int driver_ioctl(struct device *device, struct ib_uverbs_ioctl_hdr *header);
int driver_write(struct device *device, const void *data, size_t size);

/*
 * A command has a part for uverbs and a part for mlx5, each way. All four are padded with zeros, so
 * a handler need not care whether the library is older or newer than our headers.
 */
struct command {
    struct device *device;
    const void *in, *driver_in;
    void *out, *driver_out;
    size_t out_size;
};

/* Returns 0 or an errno. */
typedef int command_handler(const struct command *command);

/* The older form of a command is the extended one, after the address for its response. */
static inline int forward_to_extended(command_handler *handler, const struct command *command)
{
    struct command extended = *command;

    extended.in = (const char *)command->in + sizeof(uint64_t);
    return handler(&extended);
}

/* device_commands.c */
command_handler get_context, query_device, query_port, alloc_pd, dealloc_pd, reg_mr, dereg_mr,
    create_ah, destroy_ah, open_xrcd, close_xrcd;

/* cq_commands.c */
command_handler create_comp_channel, create_cq, create_cq_ex, resize_cq, destroy_cq;

/* srq_commands.c */
command_handler create_srq, create_xsrq, modify_srq, query_srq, destroy_srq;

/* qp_commands.c */
command_handler create_qp, create_qp_ex, open_qp, modify_qp, query_qp, destroy_qp;

#endif
