/*
 * The launcher's runtime and the state of MPI, which each series of Open MPI reaches in its own
 * way: see runtime_4.c and runtime_5.c. No function but runtime_get waits for an answer.
 */
#ifndef BTL_MCA_BASE_RUNTIME_H
#define BTL_MCA_BASE_RUNTIME_H

#include "btl/mca/base/compat.h"

#pragma GCC visibility push(hidden)

/* Looks symbols up. That takes the loader's lock, which must not be waited for under our own. */
void runtime_find_symbols(void);
unsigned runtime_job_size(void);
void runtime_abort(const char *reason);
/* Under ULFM, whether the runtime or a peer has reported the process dead. */
bool runtime_is_dead(opal_process_name_t process);
/* Whether the program has a session open, other than that of MPI_Init. */
bool runtime_has_session(void);
/* Whether MPI is ending inside MPI_Finalize, which has a fence, or in MPI_Session_finalize. */
bool runtime_ends_with_fence(void);

/* The modex. Returns 0, or a status of the runtime's. */
int runtime_put(const char *key, void *bytes, size_t length);
/*
 * Copies at most `size` bytes, and returns how many; 0 if there is no such value. Without
 * `may_wait`, only what this process has already is found.
 */
size_t runtime_get(opal_process_name_t process, const char *key, bool may_wait, void *bytes,
                   size_t size);
/* Runs on a thread of the runtime's. */
typedef void runtime_done_callback(void *argument);
/*
 * Starts bringing a value of the modex to this process. The key must last until the callback. False
 * means no callback.
 */
bool runtime_prefetch(opal_process_name_t process, const char *key, runtime_done_callback *callback,
                      void *argument);

/*
 * The name service. `keys` holds one key and then NULL, and the runtime may read both until it has
 * answered.
 */
void runtime_replace(char **keys, const void *bytes, size_t length);
/* Runs on a thread of the runtime's. `bytes` is NULL if nothing was found. */
typedef void runtime_found_callback(const void *bytes, size_t length);
/* False means no callback. */
bool runtime_look_up(char **keys, runtime_found_callback *callback);

#pragma GCC visibility pop

#endif
