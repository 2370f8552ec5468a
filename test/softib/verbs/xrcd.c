/* The verbs of XRC domains. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "handle.h"
#include "test/softib/model/xrc.h"

#define CALL "ibv_open_xrcd"

/* Racing for a domain with O_EXCL, or asking whether it exists, is no misuse. */
static int check_flags(int adapter, const struct stat *file, int flags)
{
    if (!file)
        return flags & O_CREAT ? 0 : misuse(CALL, "a domain without a file needs O_CREAT");
    if (xrcd_find(adapter, file))
        return flags & O_EXCL ? EINVAL : 0;
    return flags & O_CREAT ? 0 : EAGAIN;
}

static int open_xrcd(struct xrcd_handle *handle, struct ibv_context *context,
                     const struct ibv_xrcd_init_attr *init, const struct stat *file)
{
    LOCK_UNTIL_RETURN();
    struct object *parent = &context_behind(context)->mailbox.object;
    int error = command_error(VERB_OPEN_XRCD, parent);

    if (error)
        return error;
    if (!fabric->profile.xrc || init->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED)
        return EOPNOTSUPP;
    if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
        return misuse(CALL, "comp_mask needs IBV_XRCD_INIT_ATTR_FD and IBV_XRCD_INIT_ATTR_OFLAGS");
    if (!file && init->fd != -1) {
        misuse(CALL, "fd is %d, which is neither an open file nor -1", init->fd);
        return EBADF;
    }
    error = check_flags(parent->adapter, file, init->oflags);
    if (error)
        return error;
    handle->verbs.context = context;
    handle->ref = ref_of(xrcd_new(parent, file, handle));
    return 0;
}

/*
 * Keeps the inode's number from going to another file, as the kernel does. Unlike a duplicate, an
 * O_PATH descriptor leaves the caller's file locks alone.
 */
static int pin_inode(int fd)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return open(path, O_PATH | O_CLOEXEC);
}

struct ibv_xrcd *verbs_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init)
{
    struct xrcd_handle *handle = handle_new(sizeof(*handle));
    struct stat file;
    bool has_file = init->fd >= 0 && fstat(init->fd, &file) == 0;
    int error = handle ? open_xrcd(handle, context, init, has_file ? &file : NULL) : ENOMEM;

    if (!error)
        handle->inode_fd = has_file ? pin_inode(init->fd) : -1;
    return handle_result(handle, error);
}

int verbs_close_xrcd(struct ibv_xrcd *verbs)
{
    struct xrcd_handle *handle = (struct xrcd_handle *)verbs;
    int fd = handle->inode_fd;
    int error = handle_destroy(VERB_CLOSE_XRCD, handle, handle->ref);

    if (!error && fd >= 0)
        close(fd);
    return error;
}
