/*
 * Profiles of real drivers and hosts. Each has the habits that the driver's source shows and that a
 * client could overlook. In all else it is softib's usual adapter.
 */
#include "profile.h"

#include "common/util.h"
#include "test/softib/softib.h"

enum { WIDTH_1X = 1, SPEED_NDR = 128 };

static void make_ethernet(struct profile *profile, uint32_t vendor_id, uint32_t part_id)
{
    profile_make_roce(profile);
    profile->vendor_id = vendor_id;
    profile->part_id = part_id;
    profile->own_provider = true;
    profile->promises_order = false;
}

/* An Intel E810. The driver reads neither timer; the two values here are our own choice. */
static void make_irdma(struct profile *profile)
{
    make_ethernet(profile, 0x8086, 0x1592);
    profile->max_inline = 101;
    profile->max_srq_wr = 0;
    profile->atomics = false;
    profile->reset_is_final = true;
    profile->fixed_timeout = 16;
    profile->fixed_rnr_timer = 20;
}

/* A Broadcom NetXtreme, with so few regions that a test can use them up. */
static void make_bnxt_re(struct profile *profile)
{
    make_ethernet(profile, 0x14e4, 0x1750);
    profile->max_inline = 96;
    profile->max_mr = 512;
    profile->loses_shared_receives = true;
}

/* Azure's adapter. The real one has no UD, but softib has no rdma_cm to use in its place. */
static void make_mana(struct profile *profile)
{
    make_ethernet(profile, 0x1414, 0x00ba);
    profile->max_inline = UINT32_MAX;
    profile->max_srq_wr = 0;
    profile->atomics = false;
    profile->ignores_inline = true;
}

static void make_bond(struct profile *profile)
{
    profile_make_roce(profile);
    profile->bonded = true;
}

static void make_ndr(struct profile *profile)
{
    profile->speed = SPEED_NDR;
}

static void make_relaxed_only(struct profile *profile)
{
    profile->needs_relaxed_ordering = true;
}

static void make_unlike(struct profile *profile)
{
    profile->adapters = 2;
    profile->first_is_weak = true;
}

void profile_weaken(struct profile *profile)
{
    profile->width = WIDTH_1X;
    profile->max_srq_wr = 0;
    profile->max_inline = 48;
    profile->promises_order = false;
}

const struct profile_maker driver_profiles[] = {
    {"irdma", make_irdma},
    {"bnxt_re", make_bnxt_re},
    {"mana", make_mana},
    {"bond", make_bond},
    {"unlike", make_unlike},
    {"ndr", make_ndr},
    {"relaxed-only", make_relaxed_only},
    {0},
};

const char *softib_driver_name(unsigned index)
{
    return index < ARRAY_LENGTH(driver_profiles) ? driver_profiles[index].name : NULL;
}
