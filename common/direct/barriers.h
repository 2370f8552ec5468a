/*
 * The direct path's barriers. Each is the one that libmlx5 has in the same place on x86-64, from
 * rdma-core's util/udma_barrier.h. Other processors need others, and nobody has checked them.
 */
#ifndef COMMON_DIRECT_BARRIERS_H
#define COMMON_DIRECT_BARRIERS_H

#ifndef __x86_64__
#error "the direct path has barriers only for x86-64"
#endif

/*
 * Before a doorbell record, as udma_to_device_barrier. The adapter may fetch a WQE as soon as the
 * record has it. x86 keeps ordinary accesses ahead of a later store, so only the compiler is held.
 */
static inline void barrier_before_record(void)
{
    __asm__ volatile("" ::: "memory");
}

/*
 * Before and after a doorbell, as mmio_wc_start and mmio_flush_writes. The register is mapped
 * write-combining, so a store to it could pass the record's, or linger and be merged with the next.
 */
static inline void barrier_around_doorbell(void)
{
    __asm__ volatile("sfence" ::: "memory");
}

/* After the owner bit, as udma_from_device_barrier: no part of the CQE may be read before it. */
static inline void barrier_after_owner_bit(void)
{
    __asm__ volatile("lfence" ::: "memory");
}

#endif
