/* What the files of this folder need of each other. */
#ifndef BTL_MCA_BTL_VERBS_H
#define BTL_MCA_BTL_VERBS_H

#include "btl/mca/base/state.h"

#pragma GCC visibility push(hidden)

/* module.c */
void verbs_module_init(void);
int verbs_progress(void);
/* Returns false after logging why. */
bool verbs_start(const struct survey *survey);

/* messages.c: sending and receiving */
void verbs_messages_init(void);
void verbs_receive(struct endpoint *from, uint8_t tag, void *payload, size_t length, void *context);

/* rdma.c: puts, gets and atomics */
void verbs_rdma_init(void);

/* modex.c: each process's first address */
/* Returns false after logging why. */
bool verbs_modex_send(void);
/* Puts an empty address, since the runtime may wait for a key that nobody has put. */
void verbs_modex_decline(void);
size_t verbs_resolve(void *context, uint64_t name, uint8_t address[WIRE_MAX_ADDRESS]);
/*
 * Without the lock. May wait for other hosts, so that verbs_resolve need not. Returns whether the
 * process has an address.
 */
bool verbs_modex_fetch(uint64_t name);

/* readdress.c: addresses that have changed since the modex */
void verbs_readdress_start(void);
void verbs_readdress_stop(void);
void verbs_republish(void *context, const char *version);
bool verbs_refresh(void *context, uint64_t name, const char *version);

/* parameters.c: the component's own parameters */
void verbs_parameters_register(void);
/* In a host that does not fit: registers `required` alone. */
void verbs_parameters_register_for_misfit(void);
/* Known from registration on, even in a job that never starts the component. */
bool verbs_is_required(void);
/* Returns false after logging what is wrong. */
bool verbs_parameters_load(void);

/* variables.c: parameters that are not ours, or are not registered at all */
/* The storage of a parameter, or NULL if there is none of that name. `is_set` may be NULL. */
void *verbs_parameter_storage(const char *name, bool *is_set);
/* A boolean parameter of Open MPI's own. False where the series has no such parameter. */
bool verbs_parameter_is_on(const char *name);
/* What the user has set under a name that may belong to nobody, or NULL. The caller frees it. */
char *verbs_read_setting(const char *name);
/* Logs each setting that seems meant for us, and that has a name which we do not know. */
void verbs_check_spelling(void);

/* rivals.c: other BTLs that can reach other hosts */
/* The name of one that takes messages before we do, or NULL. */
const char *verbs_rival_for_messages(void);
/* Makes osc/rdma choose us wherever we reach all ranks of a window. */
void verbs_claim_windows(void);

/* required.c: at the end of MPI_Init, ends a job that another transport would carry. */
void verbs_enforce_requirement(void);

/* preconnect.c: at the end of MPI_Init, makes every connection that a window can need. */
void verbs_preconnect_init(void);
void verbs_preconnect(void);

/* pvars.c */
void verbs_pvars_register(void);

#pragma GCC visibility pop

OPAL_DECLSPEC extern mca_btl_base_component_t mca_btl_verbs_component;

#endif
