/* A seeded schedule of the faults that a job can recover from. */
#ifndef SOFTIB_MODEL_CHAOS_H
#define SOFTIB_MODEL_CHAOS_H

#include "task.h"

enum { MAX_CHAOS_RATE = 10000 };

/* An RC or XRC QP has reached RTR. Before the first one does, a job is still listing devices. */
void chaos_note_connection(void);
void chaos_draw(void);
void chaos_heal(const struct task *task);

#endif
