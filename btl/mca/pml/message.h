/* A message that has come: kept until its turn, and handed to its receive. */
#ifndef BTL_MCA_PML_MESSAGE_H
#define BTL_MCA_PML_MESSAGE_H

#include "btl/mca/pml/request.h"

/* As a BTL hands it over, which is valid only during its callback, or as it was kept. */
struct arrival {
    const mca_btl_base_module_t *btl;
    const void *bytes;
    uint32_t length;
    enum header_kind kind;
};

struct message {
    struct match_message match; /* first */
    struct arrival arrival;
    struct peer *peer;
    struct receive *receive; /* between the match and the delivery of a deferred message */
    uint64_t bytes[];
};

void messages_start(void);
void messages_stop(void);

/* With the lock held. */
struct message *message_copy(const struct arrival *arrival);
void message_free(struct message *message);
/* An MPI_Message, which holds a reference to the communicator. */
ompi_message_t *message_to_handle(struct message *message, size_t length);

/* Without the lock, as are those below. Ends the job if the message is malformed. */
void arrival_parse(const struct arrival *arrival, struct parsed *parsed);
/* Frees the handle. Its reference to the communicator passes to the caller. */
struct message *message_from_handle(ompi_message_t **handle);
/* The receive may be gone afterwards. */
void arrival_deliver(const struct arrival *arrival, const struct parsed *parsed, struct peer *peer,
                     struct receive *receive);
/* The same, and frees the message. */
void message_deliver(struct message *message, struct receive *receive);

#endif
