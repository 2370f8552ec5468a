/* Where the verbs run. preload/ answers for a process of a run, and inprocess.c for a test. */
#ifndef SOFTIB_VERBS_SITE_H
#define SOFTIB_VERBS_SITE_H

#include "test/softib/model/event.h"

/* None of these is called under the lock. */

/* The owner of what the caller opens. Returns NULL, having said why, if there is no fabric. */
struct process *site_process(void);
void site_step(enum softib_step kind);
/* Lets other processes signal the mailbox. Returns 0 or an errno. */
int site_share_mailbox(struct mailbox *mailbox);
uint64_t site_lock_limit(const struct process *process);
/* Stands in for pinning whole pages. Returns 0 or an errno. */
int site_pin_pages(char *start, size_t length, bool writable);

/* For site_pin_pages(): faults the pages in, and fails as pinning them would. */
int populate_pages(char *start, size_t length, bool writable);

#endif
