/* Addresses, and whether a packet gets from one port to another. */
#ifndef SOFTIB_MODEL_PATH_H
#define SOFTIB_MODEL_PATH_H

#include "fabric.h"

struct path {
    struct ibv_ah_attr address;
    struct gid_entry source; /* what address.grh.sgid_index meant when the path was made */
    uint16_t pkey_index;
    uint8_t timeout;
};

struct address_handle {
    struct object object;
    struct path path;
};

/* What the receiver of a packet learns about its way. */
struct header {
    int port; /* where it arrives; -1 if no port has the address */
    uint16_t slid, dlid, pkey;
    uint8_t sl;
    bool global;
    struct gid_entry source;
    union ibv_gid dgid;
};

/* Checks an address for `call`, and puts it in `path`. Returns 0 or an errno. */
int path_set_address(struct path *path, const char *call, int adapter,
                     const struct ibv_ah_attr *address);

/* Fills in `header` for a packet with `payload` bytes, and says whether it arrives. */
bool path_carry(const struct path *path, int adapter, uint32_t payload, struct header *header);

/* Whether a packet came in over the reverse of `path`. */
bool path_matches(const struct path *path, const struct header *header);

bool pkey_admits(const struct header *header, uint16_t pkey_index);

#endif
