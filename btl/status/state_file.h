/*
 * The two files that a rank's records go to. Each has two slots, which are written in turn, so a
 * rank that is stopped or killed in the middle of one leaves the other whole.
 */
#ifndef BTL_STATUS_STATE_FILE_H
#define BTL_STATUS_STATE_FILE_H

#include <sys/types.h>

#include "btl/status/record.h"

struct state_file {
    int fd; /* -1 while there is no file */
    unsigned next_slot;
    char *map;  /* only the live file has one */
    int folder; /* of the live file */
};

#define NO_STATE_FILE ((struct state_file){.fd = -1})

/* Opens a user's folder in `status_dir`, if it is that user's alone. Returns -1 with errno set. */
int status_folder_open(const char *status_dir, uid_t user);

/*
 * The live file is mapped, and locked for as long as the process lives. Opening it removes what
 * killed ranks of this user's other jobs have left: the files whose names lack `job_prefix`.
 * Functions of type int return 0 or an errno.
 */
int live_file_open(struct state_file *file, const char *status_dir, const char *name,
                   const char *job_prefix);
/* Returns false if somebody has removed or cut the file. It must then be closed. */
bool live_file_write(struct state_file *file, const struct record *record);
void live_file_close(struct state_file *file, const char *name);

/* The kept file is not mapped: on a shared file system, a full quota would then raise SIGBUS. */
int kept_file_open(struct state_file *file, const char *folder, const char *name);
int kept_file_write(struct state_file *file, const struct record *record);
int kept_file_close(struct state_file *file);

#endif
