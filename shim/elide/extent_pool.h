/*
 * The extent pool allocates the memory of extents, as page ranges in a few large mappings. Those
 * are never registered with the userfaultfd, and are left out of core dumps. The program is never
 * given any of this memory. Every function needs the index lock.
 *
 * Free pages stay resident for a second or two, because having the kernel allocate a page again
 * costs several times as much as copying it.
 */
#ifndef ACCEL_SHIM_EXTENT_POOL_H
#define ACCEL_SHIM_EXTENT_POOL_H

#include "common/base/base.h"

/* Sizes are rounded up to whole pages. Returns NULL if memory or address space is short. */
void *extent_pool_take(size_t size);
/*
 * Frees @memory, which is an allocation or its tail from any page on. The first @written bytes may
 * hold the program's data, and so may need clearing later.
 */
void extent_pool_return(void *memory, size_t size, size_t written);

/* Zeroes what earlier users have left in an allocated range, which must end on a page boundary. */
void extent_pool_clear(uint8_t *memory, size_t size);
/* Zeroes what earlier users have left in every free page. The pages stay resident. */
void extent_pool_clear_free(void);

/* Purges the pages that have stayed free since the last call, and unmaps empty mappings. */
void extent_pool_age(void);
/* Purges every free page, and unmaps empty mappings. */
void extent_pool_trim(void);
/*
 * Call when the process's resident memory grows by @size. To offset that, about as many free pages
 * are purged, except for a reserve.
 */
void extent_pool_shrink_by(size_t size);

/* Whether the extent pool takes more than its fraction of RLIMIT_AS or RLIMIT_DATA. */
bool extent_pool_exceeds_limits(void);

#endif
