/* Runs the named checks in one job, since starting a job costs more than most checks do. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"

struct check {
    const char *name;
    check_function *run;
    long amount;
    const char *meaning;
};

static const struct check checks[] = {
    {"sizes", check_sizes, 4 * MIB, "sizes around every boundary, up to AMOUNT bytes"},
    {"flood", check_flood, 70000, "AMOUNT messages each way, many in flight"},
    {"datatypes", check_datatypes, 20000, "non-contiguous types of up to AMOUNT blocks"},
    {"huge", check_huge, 4097, "one message of AMOUNT MiB"},
    {"modes", check_modes, 150000, "every send mode and kind of call, up to AMOUNT bytes"},
    {"truncation", check_truncation, 150000, "receives too short for up to AMOUNT bytes"},
    {"matching", check_matching, 200, "wildcards and probes, on AMOUNT messages from each rank"},
    {"rivals", check_rivals, 100, "threads that compete for AMOUNT messages each"},
    {"pile", check_pile, 100000, "AMOUNT sends outstanding, and then unexpected"},
    {"requests", check_requests, 150000, "requests of up to AMOUNT bytes, cancelled or freed"},
    {"overlap", check_overlap, 4 * MIB, "AMOUNT bytes arrive while their sender is outside MPI"},
    {"groups", check_groups, 2, "AMOUNT intercommunicators, one after another"},
    {"file", check_file, 100000, "AMOUNT bytes from each rank, in a file in the working folder"},
    {"partitions", check_partitions, 50000, "partitions of AMOUNT bytes (Open MPI 5)"},
    {"incast", check_incast, 200, "AMOUNT messages from each to a sleeper; name it first"},
    {"late-receiver", check_late_receiver, 5, "a peer is AMOUNT seconds late; name it first"},
    {"absent-sender", check_absent_sender, 150, "bursts up to AMOUNT arrive with no sender in MPI"},
    {"events", check_events, 1, "AMOUNT device events, caused from outside, wait for progress"},
    {"backlog", check_backlog, 200, "AMOUNT messages from each connected rank to a sleeper"},
    {"staggered-exit", check_staggered_exit, 100, "exits up to AMOUNT ms apart; name it last"},
    {"collectives", check_collectives, 40000, "collectives of up to AMOUNT elements"},
    {"read-only", check_read_only, MIB, "read-only send buffers of up to AMOUNT bytes"},
    {"remap", check_remap, MIB, "AMOUNT bytes unmapped or discarded, and used again"},
    {"trim", check_trim, MIB, "AMOUNT bytes of heap given back, and used again"},
    {"half-released", check_half_released, MIB, "AMOUNT bytes unmapped beside a pending send"},
    {"late-ucx", check_late_ucx, MIB, "AMOUNT bytes remapped after loading UCX, which hooks them"},
    {"lost-hook", check_lost_hook, MIB, "AMOUNT bytes remapped after munmap has lost its hook"},
    {"fork", check_fork, 4, "AMOUNT forks during traffic"},
    {"many-buffers", check_many_buffers, 24, "AMOUNT buffers of 1 MiB in flight at once"},
    {"freed-buffers", check_freed_buffers, 100, "AMOUNT freed buffers yield under a lock limit"},
    {"windows", check_windows, 300000, "every window and epoch, up to AMOUNT bytes"},
    {"atomics", check_atomics, 200, "AMOUNT contended atomics of each kind from each rank"},
    {"accumulates", check_accumulates, 3000, "AMOUNT accumulates of ints to each other rank"},
    {"misaligned", check_misaligned, 20, "AMOUNT contended atomics on words that are not aligned"},
    {"lookalike", check_lookalike, 4, "AMOUNT times, atomics that look like those of a lock"},
    {"reattach", check_reattach, 30, "AMOUNT changes of what a dynamic window has attached"},
    {"turns", check_turns, 400, "prints how AMOUNT turns at each kind of lock were shared"},
    {"threads", check_threads, 20, "AMOUNT rounds in each of 8 threads; name it first"},
    {"footprint", check_footprint, 200, "prints threads and pinned memory after AMOUNT messages"},
    {"cached", check_cached, 4 * MIB, "four buffers of AMOUNT bytes stay pinned after their use"},
    {"connected", check_connected, 1, "prints the fewest connections of any rank; name it first"},
    {"pvars", check_pvars, MIB, "the MPI_T variables follow a transfer of AMOUNT bytes"},
};

static _Noreturn void usage(void)
{
    fprintf(stderr, "usage: mpi-check [--seconds N] CHECK[=AMOUNT]...\n\n"
                    "  --seconds N     repeat the checks for this long\n");
    for (size_t i = 0; i < ARRAY_LENGTH(checks); i++)
        fprintf(stderr, "  %-15s %s (%ld)\n", checks[i].name, checks[i].meaning, checks[i].amount);
    exit(2);
}

static struct check parse_check(const char *word)
{
    size_t length = strcspn(word, "=");

    for (size_t i = 0; i < ARRAY_LENGTH(checks); i++) {
        struct check check = checks[i];

        if (strlen(check.name) != length || strncmp(check.name, word, length) != 0)
            continue;
        if (word[length])
            check.amount = parse_count(word + length + 1);
        return check;
    }
    fprintf(stderr, "mpi-check: no check is named '%s'\n", word);
    usage();
}

static bool time_remains(double deadline)
{
    int remains = MPI_Wtime() < deadline;

    MPI_Bcast(&remains, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return remains;
}

int main(int argc, char **argv)
{
    int first = 1, thread_level = MPI_THREAD_SINGLE;
    long seconds = 0;

    if (argc > 2 && strcmp(argv[1], "--seconds") == 0) {
        seconds = parse_count(argv[2]);
        first = 3;
    }
    if (first >= argc)
        usage();
    for (int i = first; i < argc; i++)
        if (parse_check(argv[i]).run == check_threads || parse_check(argv[i]).run == check_rivals)
            thread_level = MPI_THREAD_MULTIPLE;

    start_mpi(thread_level);
    double deadline = MPI_Wtime() + seconds;
    do {
        for (int i = first; i < argc; i++) {
            struct check check = parse_check(argv[i]);
            double start = MPI_Wtime();

            check.run(check.amount);
            /* Keeps one check's wildcard receives from the next one's messages. */
            if (i + 1 < argc || seconds)
                MPI_Barrier(MPI_COMM_WORLD);
            if (rank == 0)
                print_line("mpi-check: %s passed in %.2f s", check.name, MPI_Wtime() - start);
        }
    } while (seconds && time_remains(deadline));
    return finish_mpi();
}
