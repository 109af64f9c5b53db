/*
 * The memory of extents: runs of pages in a few large mappings, which are never registered with the
 * userfaultfd and are left out of core dumps. The program is never given any of it. Every function
 * needs the index lock.
 *
 * Free pages stay resident for a moment, because backing a page again costs several times as much
 * as copying it.
 */
#ifndef ACCEL_SHIM_EXTENT_POOL_H
#define ACCEL_SHIM_EXTENT_POOL_H

#include "common/base/base.h"

/* Sizes are rounded up to whole pages. Returns NULL if memory or address space is short. */
void *extent_pool_take(size_t size);
/* @memory is what extent_pool_take() gave, or its tail from any page on. Its start has been
 * @written. */
void extent_pool_return(void *memory, size_t size, size_t written);

/* Clears what earlier users have written in a range that is taken, and ends on a page. */
void extent_pool_clear(uint8_t *memory, size_t size);
/* The same for every free page. They stay resident. */
void extent_pool_clear_free(void);

/* Gives the kernel the pages that have been free since the last call, and unmaps what is empty. */
void extent_pool_age(void);
/* The same for every free page. */
void extent_pool_trim(void);
/* The process's resident memory grows by @size, so about as many free pages are given back. */
void extent_pool_offset_growth(size_t size);

/* Whether the pool takes more than its share of RLIMIT_AS or RLIMIT_DATA. */
bool extent_pool_exceeds_limits(void);

#endif
