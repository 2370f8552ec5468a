/*
 * spawn ROUNDS [HOST]: spawns two children, on HOST if given, talks to them and disconnects, again
 * and again; then joins the halves of its own job by connect and accept. Nothing that a rank holds
 * may grow with the rounds.
 */
#include <dirent.h>
#include <stdlib.h>

#include "support.h"

enum { CHILDREN = 2, WARM_UP_ROUNDS = 2, WARM_UP_BARRIERS = 100, SETTLE_SECONDS = 20 };

struct holdings {
    unsigned long long queue_pairs, descriptors, pinned;
};

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    REQUIRE(folder, "cannot list descriptors");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static struct holdings count_holdings(void)
{
    struct holdings holdings = {read_counter("queue_pairs"), 0, read_counter("pinned")};

    holdings.descriptors = count_descriptors();
    return holdings;
}

/* The last children may still be leaving, so the counts get time to come down. */
static void require_no_growth(struct holdings before)
{
    double deadline = MPI_Wtime() + SETTLE_SECONDS;
    struct holdings now;
    bool grown;

    do {
        poke_mpi();
        now = count_holdings();
        grown = now.queue_pairs > before.queue_pairs || now.descriptors > before.descriptors ||
                now.pinned > before.pinned;
    } while (grown && MPI_Wtime() < deadline);
    print_line("spawn: queue pairs %llu to %llu, descriptors %llu to %llu, pinned %llu to %llu",
               before.queue_pairs, now.queue_pairs, before.descriptors, now.descriptors,
               before.pinned, now.pinned);
    REQUIRE(!grown, "resources grew with the rounds");
}

static void talk_and_disconnect(MPI_Comm *others, bool speak_first)
{
    int peers, sum = 1;
    MPI_Comm merged;

    MPI_Comm_remote_size(*others, &peers);
    for (int peer = 0; peer < peers; peer++)
        converse(peer, speak_first, 0, *others);
    MPI_Intercomm_merge(*others, speak_first, &merged);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, merged);
    MPI_Comm_size(merged, &peers);
    REQUIRE(sum == peers, "%d of %d merged ranks answered", sum, peers);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(others);
}

static void spawn_rounds(const char *program, const char *host, long rounds)
{
    MPI_Info info;

    /* In Open MPI 5, children do not inherit --bind-to, and may find no free core. */
    MPI_Info_create(&info);
    MPI_Info_set(info, "PMIX_BINDTO", "none");
    if (host)
        MPI_Info_set(info, "host", host);
    for (long i = 0; i < rounds; i++) {
        MPI_Comm children;

        MPI_Comm_spawn(program, MPI_ARGV_NULL, CHILDREN, info, 0, MPI_COMM_WORLD, &children,
                       MPI_ERRCODES_IGNORE);
        talk_and_disconnect(&children, true);
    }
    MPI_Info_free(&info);
}

static void connect_halves(void)
{
    char port[MPI_MAX_PORT_NAME] = "";
    bool accepting = rank % 2 == 0;
    MPI_Comm half, other_half;

    MPI_Comm_split(MPI_COMM_WORLD, accepting, rank, &half);
    if (rank == 0)
        MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (accepting)
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, half, &other_half);
    else
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, half, &other_half);
    talk_and_disconnect(&other_half, accepting);
    if (rank == 0)
        MPI_Close_port(port);
    MPI_Comm_free(&half);
}

int main(int argc, char **argv)
{
    MPI_Comm parents;

    start_mpi(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&parents);
    if (parents != MPI_COMM_NULL) {
        talk_and_disconnect(&parents, false);
        return finish_mpi();
    }

    REQUIRE((argc == 2 || argc == 3) && ranks >= 2,
            "usage: spawn ROUNDS [HOST], on two ranks or more");
    spawn_rounds(argv[0], argv[2], WARM_UP_ROUNDS);
    /* The parents become busy peers of each other, and so get their rings, before the count. */
    for (int i = 0; i < WARM_UP_BARRIERS; i++)
        MPI_Barrier(MPI_COMM_WORLD);
    struct holdings before = count_holdings();
    spawn_rounds(argv[0], argv[2], parse_count(argv[1]));
    require_no_growth(before);
    connect_halves();
    return finish_mpi();
}
