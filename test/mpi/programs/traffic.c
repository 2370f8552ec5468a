/* Keeps checked traffic going while a test, or a person, breaks the fabric. */
#include <getopt.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "load.h"

static const char help[] =
    "usage: traffic [--seconds N] [--largest BYTES] [--messages] [--transfers] [--atomics]\n\n"
    "The load is messages unless another is named; transfers are puts and gets. Without --seconds\n"
    "the job starts idle and obeys these lines on standard input, answering each with one:\n\n"
    "  report        send on; after a round with every rank, print the longest stall since the "
    "last\n"
    "  idle          stay in MPI, sending nothing, until the next line\n"
    "  away          the last rank leaves MPI, and removes the file 'return' to come back\n"
    "  counter NAME  print the sum over all ranks of the MPI_T variable btl_verbs_NAME\n"
    "  stop          finish, as does the end of the input\n";

struct command {
    char line[64]; /* empty: go on */
};

static long parse_options(int argc, char **argv, struct load *load)
{
    static const struct option options[] = {
        {"seconds", required_argument, NULL, 's'}, {"largest", required_argument, NULL, 'l'},
        {"messages", no_argument, NULL, 'm'},      {"transfers", no_argument, NULL, 't'},
        {"atomics", no_argument, NULL, 'a'},       {0},
    };
    long seconds = 0;
    int option;

    while ((option = getopt_long(argc, argv, "", options, NULL)) != -1 && option != '?') {
        if (option == 's')
            seconds = parse_count(optarg);
        if (option == 'l')
            load->largest = parse_count(optarg);
        load->messages |= option == 'm';
        load->transfers |= option == 't';
        load->atomics |= option == 'a';
    }
    if (option == '?' || optind < argc) {
        fputs(help, stderr);
        exit(2);
    }
    load->messages |= !load->transfers && !load->atomics;
    return seconds;
}

static struct command read_command(bool idle)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    struct command command = {""};

    while (poll(&input, 1, 0) <= 0) {
        if (!idle)
            return command;
        poke_mpi();
    }
    if (!fgets(command.line, sizeof command.line, stdin))
        return (struct command){"stop"};
    command.line[strcspn(command.line, "\n")] = '\0';
    return command;
}

static void report(struct load *load, const char *answer)
{
    double stall = 0;

    for (int i = 1; i < ranks; i++)
        load_round(load);
    MPI_Reduce(&load->longest_stall, &stall, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    load->longest_stall = 0;
    if (rank == 0)
        print_line("traffic: %s rounds=%llu stall_ms=%.1f", answer,
                   (unsigned long long)load->rounds, stall * 1e3);
}

static void print_counter(const char *name)
{
    unsigned long long own = read_counter(name), sum = 0;

    MPI_Reduce(&own, &sum, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        print_line("traffic: counter %s=%llu", name, sum);
}

static void obey(struct load *load, const char *line)
{
    static const char counter[] = "counter ";

    if (!*line) {
        load_round(load);
    } else if (strcmp(line, "report") == 0) {
        report(load, line);
    } else if (strncmp(line, counter, strlen(counter)) == 0) {
        print_counter(line + strlen(counter));
        load->last_completion = MPI_Wtime();
    } else if (strcmp(line, "idle") == 0) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0)
            print_line("traffic: idle");
    } else if (strcmp(line, "away") == 0) {
        if (rank == ranks - 1) {
            print_line("traffic: away");
            await_flag("return");
        }
    } else {
        fail("no command is named '%s'", line);
    }
}

int main(int argc, char **argv)
{
    struct load load = {.largest = 512 * KIB};
    long seconds = parse_options(argc, argv, &load);
    bool idle = true;

    /* A buffered line would be hidden from poll. */
    setvbuf(stdin, NULL, _IONBF, 0);
    start_mpi(MPI_THREAD_SINGLE);
    REQUIRE(ranks > 1, "traffic needs two ranks or more");
    load_open(&load);
    if (rank == 0)
        print_line("traffic: ready");

    for (double deadline = MPI_Wtime() + seconds;;) {
        struct command command = {""};

        if (rank == 0 && !seconds)
            command = read_command(idle);
        else if (rank == 0 && MPI_Wtime() > deadline)
            command = (struct command){"stop"};
        MPI_Bcast(&command, sizeof command, MPI_BYTE, 0, MPI_COMM_WORLD);
        if (idle)
            load.last_completion = MPI_Wtime();
        load_note_progress(&load);
        if (strcmp(command.line, "stop") == 0)
            break;
        obey(&load, command.line);
        idle = strcmp(command.line, "idle") == 0;
    }
    report(&load, "stop");
    load_close(&load);
    return finish_mpi();
}
