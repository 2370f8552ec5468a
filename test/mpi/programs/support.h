/* What the MPI test programs share. They use plain MPI, and so run over any transport. */
#ifndef TEST_MPI_SUPPORT_H
#define TEST_MPI_SUPPORT_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/util.h"

/* In MPI_COMM_WORLD. */
extern int rank, ranks;

void start_mpi(int thread_level);
int finish_mpi(void);

/* Lets MPI make progress, and sends nothing. */
void poke_mpi(void);

/* Ends the job with a message. */
_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* One line on standard output, at once. */
void print_line(const char *format, ...) PRINTF_LIKE(1);

long parse_count(const char *text);
void *allocate(size_t size);
MPI_Request *allocate_requests(size_t count);

/* Even ranks pair with the next one, which the tests place on another host. */
int partner(void);

/* Names the content of one message; messages that differ in any argument differ throughout. */
uint64_t seed_of(int sender, int receiver, uint64_t sequence);
void fill(void *buffer, size_t size, uint64_t seed);
bool matches(const void *buffer, size_t size, uint64_t seed);
void verify(const void *buffer, size_t size, uint64_t seed, const char *what);
void verify_count(const MPI_Status *status, size_t size);

enum { CHECKED_TAG = 7 };

/* Blocking, for the message that `seed` names; the receiver checks its length and content. */
void send_checked(size_t size, uint64_t seed, int receiver, MPI_Comm comm);
void receive_checked(size_t size, uint64_t seed, int sender, MPI_Comm comm);

/* A small, an eager and a large message each way between this rank and `peer` of `comm`. */
void converse(int peer, bool speak_first, uint64_t sequence, MPI_Comm comm);

/*
 * Files in the working directory signal between ranks without MPI. Waiting is bounded, and
 * consumes the file.
 */
void raise_flag(const char *name);
void await_flag(const char *name);

/*
 * The sender raises the flag "ready", awaits "broken", and sends one word. The receiver checks the
 * word, and prints "word: arrived".
 */
void pass_word_through_fault(bool is_sender, int peer, MPI_Comm comm);

/* The component's MPI_T variable btl_verbs_NAME. */
unsigned long long read_counter(const char *name);

/* A number from /proc/self/status, such as "Threads". */
long process_status(const char *field);

#endif
