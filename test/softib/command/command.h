/* The parts of the softib command. */
#ifndef SOFTIB_COMMAND_COMMAND_H
#define SOFTIB_COMMAND_COMMAND_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/softib/control.h"
#include "test/softib/model/report.h"

enum { EXIT_USAGE = 2, EXIT_CANNOT_RUN = 125, EXIT_NOT_EXECUTABLE = 126, EXIT_NOT_FOUND = 127 };

/* main.c */

/* Exits with a message unless `text` is a number from `least` to `most`. */
uint64_t parse_number(const char *what, const char *text, uint64_t least, uint64_t most);
void usage_error(const char *format, ...) PRINTF_LIKE(1) __attribute__((noreturn));
/* The place of `word` among `choices`, which are written as "down|up". Exits if it is none. */
int choose(const char *word, const char *choices);
/* Joins with commas what one of the softib_*_name() functions gives. */
const char *list_names(const char *(*name_at)(unsigned index));

/* Exits with errno's message unless the action succeeded. */
static inline void require(bool succeeded, const char *action)
{
    if (!succeeded) {
        complain("cannot %s: %s", action, strerror(errno));
        exit(EXIT_CANNOT_RUN);
    }
}

/* run.c */

int run_main(int argc, char **argv);

/* hosts.c */

/*
 * Moves this process to host0 of a private network, and tells Open MPI of the other hosts, which it
 * reaches through `program`. Where the system refuses, it says so and stays where it is.
 */
void hosts_separate(int hosts, const char *program);
int on_main(int argc, char **argv);

/* sysfs.c */

/* Describes the adapters to the real libibverbs, in a folder that is removed when we exit. */
void sysfs_create(void);

/* supervisor.c */

struct supervisor_fds {
    int memory, listener, signals;
};

/* Serves the run until `command` ends, and returns its wait status. */
int supervise(struct supervisor_fds fds, pid_t command);

/* inside.c */

/* Carries out a command that acts on the surrounding run. */
int inside_main(int argc, char **argv);
void inside_print_usage(FILE *stream);

#endif
