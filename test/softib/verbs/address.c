/* Address handles. */
#include <endian.h>
#include <netinet/ip.h>
#include <string.h>

#include "handle.h"
#include "test/softib/model/path.h"

static int create_ah(struct ibv_ah *verbs, struct ibv_pd *pd, const struct ibv_ah_attr *attr)
{
    LOCK_UNTIL_RETURN();
    struct object *parent = OBJECT_OF(pd);
    int error = command_error(VERB_CREATE_AH, parent);
    struct address_handle *ah;
    struct path path = {0};

    if (!error)
        error = path_set_address(&path, "ibv_create_ah", parent->adapter, attr);
    if (error)
        return error;
    ah = object_new(OBJECT_AH, sizeof(*ah), parent, verbs);
    ah->path = path;
    *verbs = (struct ibv_ah){.context = pd->context, .pd = pd, .handle = ref_of(ah)};
    return 0;
}

EXPORTED struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *verbs = handle_new(sizeof(*verbs));

    return handle_result(verbs, verbs ? create_ah(verbs, pd, attr) : ENOMEM);
}

EXPORTED int ibv_destroy_ah(struct ibv_ah *ah)
{
    return handle_destroy(VERB_DESTROY_AH, ah, ah->handle);
}

/* Reads the GIDs of a received header, which on RoCE v2 may be an IPv4 header. */
static enum ibv_gid_type read_gids(const struct ibv_grh *grh, union ibv_gid *theirs,
                                   union ibv_gid *ours)
{
    struct iphdr ip;

    if (!fabric->profile.roce || be32toh(grh->version_tclass_flow) >> 28 == 6) {
        *theirs = grh->sgid;
        *ours = grh->dgid;
        if (!fabric->profile.roce)
            return IBV_GID_TYPE_IB;
        return grh->next_hdr == IPPROTO_UDP ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    }
    memcpy(&ip, (const char *)(grh + 1) - sizeof(ip), sizeof(ip));
    *theirs = *ours = (union ibv_gid){.raw = {[10] = 0xff, [11] = 0xff}};
    memcpy(&theirs->raw[12], &ip.saddr, sizeof(ip.saddr));
    memcpy(&ours->raw[12], &ip.daddr, sizeof(ip.daddr));
    return IBV_GID_TYPE_ROCE_V2;
}

EXPORTED int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
                                 struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
    struct ibv_gid_entry entry;
    enum ibv_gid_type type;
    union ibv_gid ours;

    *ah_attr = (struct ibv_ah_attr){
        .dlid = wc->slid,
        .sl = wc->sl,
        .src_path_bits = wc->dlid_path_bits,
        .port_num = port_num,
    };
    if (!(wc->wc_flags & IBV_WC_GRH))
        return 0;
    ah_attr->is_global = 1;
    ah_attr->grh.hop_limit = UINT8_MAX;
    type = read_gids(grh, &ah_attr->grh.dgid, &ours);
    for (int index = 0; index < GID_TABLE_LENGTH; index++) {
        ah_attr->grh.sgid_index = index;
        if (ibv_query_gid_ex(context, port_num, index, &entry, 0) == 0 && entry.gid_type == type &&
            memcmp(entry.gid.raw, ours.raw, sizeof(ours.raw)) == 0)
            return 0;
    }
    errno = ENOENT;
    return -1;
}

EXPORTED struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
                                              struct ibv_grh *grh, uint8_t port_num)
{
    struct ibv_ah_attr attr;

    if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr) != 0)
        return NULL;
    return ibv_create_ah(pd, &attr);
}
