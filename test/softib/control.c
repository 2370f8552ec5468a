#include "control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model/report.h"
#include "model/task.h"

int fabric_fd = -1;

union passed_fds {
    struct cmsghdr header;
    char space[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

int message_send(int socket_fd, const struct message *message)
{
    struct iovec body = {(void *)message, sizeof(*message)};
    struct msghdr header = {.msg_iov = &body, .msg_iovlen = 1};
    size_t size = message->fd_count * sizeof(int);
    union passed_fds passed = {.space = {0}};

    if (size) {
        passed.header.cmsg_len = CMSG_LEN(size);
        passed.header.cmsg_level = SOL_SOCKET;
        passed.header.cmsg_type = SCM_RIGHTS;
        memcpy(passed.space + CMSG_LEN(0), message->fds, size);
        header.msg_control = &passed;
        header.msg_controllen = CMSG_SPACE(size);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket_fd, &header, MSG_NOSIGNAL)) < 0 ? errno : 0;
}

int message_receive(int socket_fd, struct message *message)
{
    struct iovec body = {message, sizeof(*message)};
    union passed_fds passed;
    struct msghdr header = {
        .msg_iov = &body,
        .msg_iovlen = 1,
        .msg_control = &passed,
        .msg_controllen = sizeof(passed),
    };

    if (TEMP_FAILURE_RETRY(recvmsg(socket_fd, &header, MSG_CMSG_CLOEXEC)) != sizeof(*message))
        return EPIPE;
    message->fd_count = 0;
    if (CMSG_FIRSTHDR(&header)) {
        message->fd_count = (passed.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(message->fds, passed.space + CMSG_LEN(0), message->fd_count * sizeof(int));
    }
    return 0;
}

socklen_t control_address(const char *name, struct sockaddr_un *address)
{
    size_t length = strnlen(name, sizeof(address->sun_path) - 1);

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, length);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

static int map_fabric(const struct message *welcome)
{
    /* A forked child has its parent's mapping, and its parent's handles refer to that. */
    void *memory = fabric;

    if (welcome->error)
        return welcome->error;
    if (welcome->fd_count != 2)
        return EMFILE;
    if (!memory) {
        memory = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE,
                      welcome->fds[0], 0);
        if (memory == MAP_FAILED)
            return errno;
        madvise(memory, ARENA_SIZE, MADV_DONTDUMP);
    } else {
        close(doorbell_fd);
    }
    doorbell_fd = welcome->fds[1];
    fabric_adopt(memory);
    if (fabric->profile.connectx && fabric_fd < 0)
        fabric_fd = welcome->fds[0];
    else
        close(welcome->fds[0]);
    return 0;
}

int control_connect(void)
{
    const char *name = getenv(CONTROL_VARIABLE);
    struct sockaddr_un address;
    struct message welcome;
    socklen_t length;
    int fd, error;

    if (!name) {
        complain("this works only inside 'softib run', and %s is not set", CONTROL_VARIABLE);
        return -1;
    }
    length = control_address(name, &address);
    fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, length)) != 0)
        error = errno;
    else if ((error = message_receive(fd, &welcome)) == 0 && (error = map_fabric(&welcome)) == 0)
        return fd;

    complain("cannot join the run: %s", error == ECONNREFUSED ? "it has ended"
                                        : error == EACCES     ? "it belongs to another user"
                                                              : strerror(error));
    if (fd >= 0)
        close(fd);
    return -1;
}
