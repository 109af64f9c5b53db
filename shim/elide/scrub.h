/*
 * Clears the bytes that no view shows any more, so that a secret which the program has wiped does
 * not stay behind in an extent.
 *
 * A buffer that is read into again and again must not pay for that: its old extent is about to be
 * overwritten anyway. So the clearing waits for a sign of a wipe, which is a fault on a lazy page
 * or a call of explicit_bzero(), or else for the fault thread's timer.
 */
#ifndef ACCEL_SHIM_SCRUB_H
#define ACCEL_SHIM_SCRUB_H

#include "shim/elide/extent.h"

/*
 * Adds these bytes to the extent's stale range. They may have no view, now or after their transfer.
 */
void scrub_note(struct extent *extent, const uint8_t *bytes, size_t length);
/* Call when the extent has lost its last reference. */
void scrub_retire(struct extent *extent);

/* For the fault thread. */

/* These two bracket the filling of lazy pages that the program has touched. */
void scrub_before_touch(void);
void scrub_after_touch(void);
/* Clears the extents that are still in use. Free pages are left to extent_pool_age(). */
void scrub_live_extents(void);

/* For a read by the kernel. */

/*
 * Whether clearing is wanted or affordable now, so that it is worth asking if the read will sleep.
 */
bool scrub_may_clear_before_sleep(void);
/*
 * Clears the old messages in a read's staging buffers. That is impossible once the read has begun.
 */
void scrub_before_sleep(const struct piece *staging, size_t count);

#endif
