#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FLAG_PATIENCE_MS = 400000, FLAG_POLL_MS = 5 };

int rank, ranks;

static MPI_T_pvar_session session = MPI_T_PVAR_SESSION_NULL;

void start_mpi(int thread_level)
{
    int provided;

    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    REQUIRE(provided >= thread_level, "thread level %d is not provided", thread_level);
}

int finish_mpi(void)
{
    /* While MPI_T is open, MPI_Finalize leaves the components open too. */
    if (session != MPI_T_PVAR_SESSION_NULL) {
        MPI_T_pvar_session_free(&session);
        MPI_T_finalize();
    }
    return MPI_Finalize();
}

void poke_mpi(void)
{
    int found;

    /* A probe that finds a message makes no progress, so this one never does. */
    MPI_Iprobe(0, CHECKED_TAG, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
}

void fail(const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: rank %d: FAILED: %s\n", program_invocation_short_name, rank, text);
    /* mpirun ends the others. MPI_Abort would not do before MPI_Init, or in a session. */
    _exit(1);
}

void print_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

long parse_count(const char *text)
{
    char *end;
    long count = strtol(text, &end, 10);

    REQUIRE(!*end && count > 0 && count <= INT_MAX, "'%s' is not a positive number", text);
    return count;
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size ? size : 1);

    REQUIRE(memory, "no memory for %zu bytes", size);
    return memory;
}

MPI_Request *allocate_requests(size_t count)
{
    return allocate(count * sizeof(MPI_Request));
}

int partner(void)
{
    REQUIRE(ranks % 2 == 0, "this check needs an even number of ranks");
    return rank ^ 1;
}

static uint64_t scramble(uint64_t value)
{
    value *= UINT64_C(0x9e3779b97f4a7c15);
    return value ^ value >> 29;
}

uint64_t seed_of(int sender, int receiver, uint64_t sequence)
{
    return scramble(scramble(scramble(sequence + 1) + sender) + receiver);
}

void fill(void *buffer, size_t size, uint64_t seed)
{
    size_t whole = size - size % sizeof(uint64_t);
    uint64_t word;

    for (size_t at = 0; at < whole; at += sizeof word) {
        word = scramble(seed + at);
        memcpy((char *)buffer + at, &word, sizeof word);
    }
    word = scramble(seed + whole);
    memcpy((char *)buffer + whole, &word, size - whole);
}

/* The offset of the first wrong word, or `size`. */
static size_t first_difference(const void *buffer, size_t size, uint64_t seed)
{
    size_t whole = size - size % sizeof(uint64_t);
    uint64_t word;

    for (size_t at = 0; at < whole; at += sizeof word) {
        memcpy(&word, (const char *)buffer + at, sizeof word);
        if (word != scramble(seed + at))
            return at;
    }
    word = scramble(seed + whole);
    return memcmp((const char *)buffer + whole, &word, size - whole) == 0 ? size : whole;
}

bool matches(const void *buffer, size_t size, uint64_t seed)
{
    return first_difference(buffer, size, seed) == size;
}

void verify(const void *buffer, size_t size, uint64_t seed, const char *what)
{
    size_t at = first_difference(buffer, size, seed);

    REQUIRE(at == size, "%s of %zu bytes is wrong at offset %zu", what, size, at);
}

void verify_count(const MPI_Status *status, size_t size)
{
    int count;

    MPI_Get_count(status, MPI_BYTE, &count);
    REQUIRE((size_t)count == size, "rank %d's message has %d bytes, not %zu", status->MPI_SOURCE,
            count, size);
}

static void send_from(void *buffer, size_t size, uint64_t seed, int receiver, MPI_Comm comm)
{
    fill(buffer, size, seed);
    MPI_Send(buffer, size, MPI_BYTE, receiver, CHECKED_TAG, comm);
}

static void receive_into(void *buffer, size_t size, uint64_t seed, int sender, MPI_Comm comm)
{
    MPI_Status status;

    MPI_Recv(buffer, size, MPI_BYTE, sender, CHECKED_TAG, comm, &status);
    verify_count(&status, size);
    verify(buffer, size, seed, "a message");
}

void send_checked(size_t size, uint64_t seed, int receiver, MPI_Comm comm)
{
    void *buffer = allocate(size);

    send_from(buffer, size, seed, receiver, comm);
    free(buffer);
}

void receive_checked(size_t size, uint64_t seed, int sender, MPI_Comm comm)
{
    void *buffer = allocate(size);

    receive_into(buffer, size, seed, sender, comm);
    free(buffer);
}

void converse(int peer, bool speak_first, uint64_t sequence, MPI_Comm comm)
{
    /* Always the same, so that talking again adds nothing to the registration cache. */
    static char buffer[200 * KIB];
    static const size_t sizes[] = {8, 4 * KIB, sizeof buffer};

    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        for (int turn = 0; turn < 2; turn++) {
            uint64_t seed = seed_of(turn, i, sequence);

            if (speak_first == (turn == 0))
                send_from(buffer, sizes[i], seed, peer, comm);
            else
                receive_into(buffer, sizes[i], seed, peer, comm);
        }
    }
}

/* In a shared folder, creat() fails if another host removes the file before it has returned. */
void raise_flag(const char *name)
{
    char draft[NAME_MAX];

    snprintf(draft, sizeof draft, "draft.%d.%s", rank, name);
    int fd = creat(draft, 0600);
    REQUIRE(fd >= 0 && close(fd) == 0 && rename(draft, name) == 0, "cannot create %s: %s", name,
            strerror(errno));
}

void await_flag(const char *name)
{
    for (int waited = 0; unlink(name) != 0; waited += FLAG_POLL_MS) {
        REQUIRE(waited < FLAG_PATIENCE_MS, "waited in vain, outside MPI, for '%s'", name);
        usleep(FLAG_POLL_MS * MILLISECOND);
    }
}

void pass_word_through_fault(bool is_sender, int peer, MPI_Comm comm)
{
    const uint64_t seed = seed_of(0, 1, 0);

    /* Once this word has come, the receiver has sent all that it has to send before the fault. */
    if (is_sender) {
        receive_checked(sizeof seed, seed, peer, comm);
        raise_flag("ready");
        await_flag("broken");
        send_checked(sizeof seed, seed + 1, peer, comm);
    } else {
        send_checked(sizeof seed, seed, peer, comm);
        receive_checked(sizeof seed, seed + 1, peer, comm);
        print_line("word: arrived");
    }
}

unsigned long long read_counter(const char *name)
{
    char full_name[128];
    int index, count, class = MPI_T_PVAR_CLASS_STATE;
    unsigned long long value;
    MPI_T_pvar_handle handle;

    if (session == MPI_T_PVAR_SESSION_NULL) {
        int level;

        MPI_Query_thread(&level);
        MPI_T_init_thread(level, &level);
        MPI_T_pvar_session_create(&session);
    }
    snprintf(full_name, sizeof full_name, "btl_verbs_%s", name);
    while (MPI_T_pvar_get_index(full_name, class, &index) != MPI_SUCCESS)
        REQUIRE(++class <= MPI_T_PVAR_CLASS_GENERIC, "MPI_T has no variable %s", full_name);
    REQUIRE(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count) == MPI_SUCCESS &&
                count == 1 && MPI_T_pvar_read(session, handle, &value) == MPI_SUCCESS,
            "cannot read %s", full_name);
    MPI_T_pvar_handle_free(session, &handle);
    return value;
}

long process_status(const char *field)
{
    FILE *status = fopen("/proc/self/status", "r");
    size_t length = strlen(field);
    char line[256];
    long value = -1;

    REQUIRE(status, "cannot open /proc/self/status");
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, length) == 0 && line[length] == ':')
            value = strtol(line + length + 1, NULL, 10);
    fclose(status);
    REQUIRE(value >= 0, "/proc/self/status has no %s", field);
    return value;
}
