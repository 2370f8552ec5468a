#include "profile.h"

#include <string.h>

#include "common/util.h"
#include "test/softib/softib.h"

enum { SPEED_QDR = 4, SPEED_EDR = 32, WIDTH_4X = 2 };

static const struct profile base = {
    .vendor_id = 0x02f1b0, /* a locally administered OUI, so that no client takes a vendor's path */
    .part_id = 1,
    .speed = SPEED_EDR,
    .width = WIDTH_4X,
    .adapters = 1,
    .ports = 1,
    .mtu = IBV_MTU_4096,
    .max_qp = 131072,
    .max_qp_wr = 32768,
    .max_sge = MAX_SGE,
    .max_inline = 512,
    .max_cqe = 4194303,
    .max_rd_atomic = MAX_RD_ATOMIC,
    .max_message = 1024 * MIB,
    .max_mr = MANY,
    .max_srq_wr = 32767,
    .promises_order = true,
    .atomics = true,
};

static void make_modern(struct profile *profile)
{
    profile->xrc = true;
}

static void make_dual_port(struct profile *profile)
{
    profile->xrc = true;
    profile->ports = 2;
    profile->speed = SPEED_QDR;
    profile->mtu = IBV_MTU_2048;
    profile->max_qp_wr = 16351;
    profile->max_srq_wr = 16383;
    profile->max_inline = 128;
    profile->promises_order = false;
}

void profile_make_roce(struct profile *profile)
{
    profile->roce = true;
    profile->mtu = IBV_MTU_1024;
}

static void make_unordered(struct profile *profile)
{
    profile->promises_order = false;
    profile->places_tail_first = true;
}

static void make_no_srq(struct profile *profile)
{
    profile->max_srq_wr = 0;
}

static void make_no_inline(struct profile *profile)
{
    profile->max_inline = 0;
    profile->max_sge = 1;
}

static void make_no_atomics(struct profile *profile)
{
    profile->atomics = false;
}

static void make_swapped_atomics(struct profile *profile)
{
    profile->swaps_atomic_replies = true;
}

static void make_tiny(struct profile *profile)
{
    profile->max_qp_wr = 16;
    profile->max_srq_wr = 64;
    profile->max_cqe = 1024;
    profile->max_rd_atomic = 1;
    profile->max_message = MIB;
}

static void make_unknown(struct profile *profile)
{
    profile->vendor_id = 0xfedcba;
    profile->part_id = 0xffff;
    profile->speed = 0;
    profile->width = 0x80;
}

static void make_unopenable(struct profile *profile)
{
    profile->lists_locked_device = true;
}

static const struct profile_maker profiles[] = {
    {"modern", make_modern},
    {"dual-port", make_dual_port},
    {"roce", profile_make_roce},
    {"unordered", make_unordered},
    {"no-srq", make_no_srq},
    {"no-inline", make_no_inline},
    {"no-atomics", make_no_atomics},
    {"swapped-atomics", make_swapped_atomics},
    {"tiny", make_tiny},
    {"unknown", make_unknown},
    {"unopenable", make_unopenable},
    {0},
};

static bool find_among(const struct profile_maker *makers, const char *name,
                       struct profile *profile)
{
    for (; makers->name; makers++) {
        if (name && strcmp(name, makers->name) != 0)
            continue;
        *profile = base;
        makers->adjust(profile);
        return true;
    }
    return false;
}

bool profile_find(const char *name, struct profile *profile)
{
    return find_among(profiles, name, profile) || find_among(driver_profiles, name, profile);
}

/* A ConnectX-6. Its numbers make UCX take its mlx5 path. */
void profile_make_connectx(struct profile *profile)
{
    profile->connectx = true;
    profile->vendor_id = 0x02c9;
    profile->part_id = 0x101b;
}

const char *softib_profile_name(unsigned index)
{
    return index < ARRAY_LENGTH(profiles) ? profiles[index].name : NULL;
}
