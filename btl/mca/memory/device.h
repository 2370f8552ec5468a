/* Buffers on a GPU or another accelerator. Only Open MPI 5 can tell them, and copy them. */
#ifndef BTL_MCA_MEMORY_DEVICE_H
#define BTL_MCA_MEMORY_DEVICE_H

/* If the process has an accelerator, wraps the module's functions that are given its memory. */
void device_start(void);
void device_stop(void);

#endif
