/*
 * scale COUNT...: prints the processor time that a rank takes for each buffer, with that many in
 * the cache, and the ratio of the last count's to the first's. It judges no time.
 */
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "support.h"

enum phase { FIRST_USE, SECOND_USE, RELEASE, PHASES };

static const char *const phase_names[] = {"first_use", "second_use", "release"};

static double processor_microseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/* Buffers are one page each, so the eager limit must be set below that. */
static void measure(long count, double each[PHASES])
{
    size_t page = getpagesize();
    char *memory = mmap(NULL, count * page, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    unsigned long long hits = read_counter("cache_hits");

    REQUIRE(memory != MAP_FAILED, "cannot map %ld pages", count);
    for (enum phase phase = 0; phase < PHASES; phase++) {
        double start = processor_microseconds();

        /* In one call, as softib looks at every MR for each release. */
        if (phase == RELEASE)
            munmap(memory, count * page);
        for (char *buffer = memory; phase != RELEASE && buffer < memory + count * page;
             buffer += page) {
            if (rank % 2 == 0)
                MPI_Send(buffer, page, MPI_BYTE, partner(), 0, MPI_COMM_WORLD);
            else
                MPI_Recv(buffer, page, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        each[phase] = (processor_microseconds() - start) / count;
    }
    hits = read_counter("cache_hits") - hits;
    REQUIRE(hits == (unsigned long long)count, "%ld buffers used twice were %llu hits", count,
            hits);
}

int main(int argc, char **argv)
{
    double first[PHASES] = {0}, each[PHASES];

    start_mpi(MPI_THREAD_SINGLE);
    converse(partner(), rank < partner(), 0, MPI_COMM_WORLD);
    for (int i = 1; i < argc; i++) {
        measure(parse_count(argv[i]), each);
        for (enum phase phase = 0; rank == 0 && phase < PHASES; phase++) {
            if (i == 1)
                first[phase] = each[phase];
            print_line("scale: buffers=%s %s_us=%.1f ratio=%.2f", argv[i], phase_names[phase],
                       each[phase], each[phase] / first[phase]);
        }
    }
    return finish_mpi();
}
