/* Noticing when registered pages are unmapped or discarded. */
#ifndef SOFTIB_PRELOAD_PAGES_H
#define SOFTIB_PRELOAD_PAGES_H

/* Returns a userfaultfd that reports the pages we give up, or -1 where the system has none. */
int pages_start_watching(void);
void pages_stop_watching(void);

#endif
