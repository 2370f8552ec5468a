/* Keeps checked traffic going while a test, or a person, breaks the fabric. */
#include <getopt.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "load.h"

static const char help[] =
    "usage: traffic [--messages] [--transfers] [--atomics] [--locks] [--largest BYTES]\n"
    "               [--seconds N [--threads [--explained MILLISECONDS]]]\n\n"
    "With --threads, a rank has two threads for each peer: one for messages, and one for the\n"
    "rest. Each stall that is longer than --explained is printed.\n\n"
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

struct options {
    long seconds;
    bool threads;
};

static struct options parse_options(int argc, char **argv, struct load *load)
{
    static const struct option known[] = {
        {"messages", no_argument, NULL, LOAD_MESSAGES},
        {"transfers", no_argument, NULL, LOAD_TRANSFERS},
        {"atomics", no_argument, NULL, LOAD_ATOMICS},
        {"locks", no_argument, NULL, LOAD_LOCKS},
        {"seconds", required_argument, NULL, 's'},
        {"largest", required_argument, NULL, 'l'},
        {"threads", no_argument, NULL, 't'},
        {"explained", required_argument, NULL, 'e'},
        {0},
    };
    struct options options = {0};
    bool names_load = false;
    int option;

    while ((option = getopt_long(argc, argv, "", known, NULL)) != -1 && option != '?') {
        if (option < LOAD_KINDS)
            load->has[option] = names_load = true;
        if (option == 's')
            options.seconds = parse_count(optarg);
        if (option == 'l')
            load->largest = parse_count(optarg);
        if (option == 'e')
            load->explained = parse_count(optarg) / 1e3;
        options.threads |= option == 't';
    }
    if (option == '?' || optind < argc || (options.threads && !options.seconds) ||
        (load->explained > 0 && !options.threads)) {
        fputs(help, stderr);
        exit(2);
    }
    load->has[LOAD_MESSAGES] |= !names_load;
    return options;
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

static void run_commands(struct load *load, long seconds)
{
    bool idle = true;

    load_open(load);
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
            load->last_completion = MPI_Wtime();
        load_note_progress(load);
        if (strcmp(command.line, "stop") == 0)
            break;
        obey(load, command.line);
        idle = strcmp(command.line, "idle") == 0;
    }
    report(load, "stop");
    load_close(load);
}

/* With --threads. A worker waits for one peer alone, so its stalls are those of one pair. */

struct worker {
    struct load load;
    pthread_t thread;
    double deadline, next_alarm;
    _Atomic bool is_running;
};

static bool goes_on(struct worker *worker)
{
    struct load *load = &worker->load;
    int own = MPI_Wtime() < worker->deadline, other = own;

    if (load->has[LOAD_MESSAGES]) {
        MPI_Sendrecv(&own, 1, MPI_INT, load->peer, 0, &other, 1, MPI_INT, load->peer, 0, load->comm,
                     MPI_STATUS_IGNORE);
        load_note_progress(load);
    }
    return own && other;
}

static void *work(void *argument)
{
    struct worker *worker = argument;

    while (goes_on(worker))
        load_round(&worker->load);
    worker->is_running = false;
    return NULL;
}

/* Prints a stall while it lasts, each time it has doubled, so that a hang names its place. */
static void watch(struct worker *worker)
{
    const struct load *load = &worker->load;
    double stall = MPI_Wtime() - load->last_completion;

    if (stall < load->explained) {
        worker->next_alarm = 2 * load->explained;
    } else if (load->explained > 0 && stall > worker->next_alarm) {
        load_print_stall(load, "is still waiting after", stall);
        worker->next_alarm *= 2;
    }
}

/* Returns the longest time that this thread overslept: a stall of the machine, not the fabric. */
static double watch_until_done(struct worker *workers, int count)
{
    const double nap = 0.1;
    double longest_freeze = 0;

    for (bool any_runs = true; any_runs;) {
        double before = MPI_Wtime();

        usleep(nap * 1e6);
        longest_freeze = MAX(longest_freeze, MPI_Wtime() - before - nap);
        any_runs = false;
        for (int i = 0; i < count; i++) {
            if (workers[i].is_running) {
                any_runs = true;
                watch(&workers[i]);
            }
        }
    }
    return longest_freeze;
}

static void print_longest(const char *name, double seconds)
{
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0)
        print_line("traffic: longest %s_ms=%.0f", name, seconds * 1e3);
}

static void print_totals(const struct worker *workers, int count, double freeze)
{
    double stall = 0, lock_wait = 0;

    for (enum load_kind kind = 0; kind < LOAD_KINDS; kind++) {
        unsigned long long sum = 0;

        for (int i = 0; i < count; i++)
            sum += workers[i].load.checked[kind];
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0)
            print_line("traffic: checked %s=%llu", load_names[kind], sum);
    }
    for (int i = 0; i < count; i++) {
        stall = MAX(stall, workers[i].load.longest_stall);
        lock_wait = MAX(lock_wait, workers[i].load.longest_lock_wait);
    }
    print_longest("stall", stall);
    print_longest("lock_wait", lock_wait);
    print_longest("freeze", freeze);
}

/* Two ranks are peers in the workers whose index, halved, is their sum modulo `ranks`. */
static void run_threads(const struct load *model, long seconds)
{
    int count = 2 * ranks;
    struct worker *workers = allocate(count * sizeof *workers);
    double start = MPI_Wtime();

    for (int i = 0; i < count; i++) {
        struct load *load = &workers[i].load;

        *load = *model;
        load->peer = (i / 2 + ranks - rank) % ranks;
        for (enum load_kind kind = 0; kind < LOAD_KINDS; kind++)
            load->has[kind] &= (kind == LOAD_MESSAGES) == (i % 2 == 0);
        MPI_Comm_dup(MPI_COMM_WORLD, &load->comm);
        load_open(load);
    }
    print_longest("opening", MPI_Wtime() - start);
    for (struct worker *worker = workers; worker < workers + count; worker++) {
        if (worker->load.peer == rank)
            continue;
        worker->load.last_completion = MPI_Wtime();
        worker->deadline = MPI_Wtime() + seconds;
        worker->is_running = true;
        REQUIRE(pthread_create(&worker->thread, NULL, work, worker) == 0, "cannot start a thread");
    }
    print_totals(workers, count, watch_until_done(workers, count));
    start = MPI_Wtime();
    for (struct worker *worker = workers; worker < workers + count; worker++) {
        if (worker->load.peer != rank)
            pthread_join(worker->thread, NULL);
        load_close(&worker->load);
        MPI_Comm_free(&worker->load.comm);
    }
    print_longest("closing", MPI_Wtime() - start);
    free(workers);
}

int main(int argc, char **argv)
{
    struct load load = {.largest = 512 * KIB, .comm = MPI_COMM_WORLD, .peer = EVERY_PEER};
    struct options options = parse_options(argc, argv, &load);

    /* A buffered line would be hidden from poll. */
    setvbuf(stdin, NULL, _IONBF, 0);
    start_mpi(options.threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    REQUIRE(ranks > 1, "traffic needs two ranks or more");
    if (options.threads)
        run_threads(&load, options.seconds);
    else
        run_commands(&load, options.seconds);

    time_t start = time(NULL);
    int status = finish_mpi();
    if (load.explained > 0 && difftime(time(NULL), start) > load.explained)
        print_line("stall: at %lld, rank %d waited %.0f s in MPI_Finalize", (long long)time(NULL),
                   rank, difftime(time(NULL), start));
    return status;
}
