/* Rank 1 stops listening for TCP, and rank 0 then sends to it. The job must fail, and not hang. */
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

enum { MOST_DESCRIPTORS = 1024 };

static void stop_listening(void)
{
    int count = 0;

    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
        int listens = 0;

        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) == 0)
            count += listens && shutdown(fd, SHUT_RDWR) == 0;
    }
    REQUIRE(count > 0, "no socket was listening");
}

int main(void)
{
    start_mpi(MPI_THREAD_SINGLE);
    if (rank == 1) {
        stop_listening();
        REQUIRE(symlink("yes", "deaf") == 0, "cannot tell rank 0");
        pause();
    }
    while (readlink("deaf", &(char){0}, 1) < 0)
        usleep(MILLISECOND);
    print_line("deaf: sending");
    MPI_Ssend(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    return finish_mpi();
}
