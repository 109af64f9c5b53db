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

/* These bytes of the extent may have no view, now or once it has been placed. */
void scrub_note(struct extent *extent, const uint8_t *bytes, size_t length);
/* The extent has lost its last reference. */
void scrub_retire(struct extent *extent);

/* For the fault thread. */

/* Around the filling of lazy pages that the program has touched. */
void scrub_before_touch(void);
void scrub_after_touch(void);
/* Clears the extents that are still in use. Free pages are left to extent_pool_age(). */
void scrub_live_extents(void);

/* For a read by the kernel. */

/* Whether to find out if it will sleep. */
bool scrub_may_clear_before_sleep(void);
/* Clears the old messages in its landings, which nothing can while the kernel may write there. */
void scrub_before_sleep(const struct piece *staging, size_t count);

#endif
