/* Measures what the process spends on each slice of its input, and runs the A/B test on that. */
#ifndef ACCEL_SHIM_METER_H
#define ACCEL_SHIM_METER_H

#include "common/base/base.h"

/*
 * While a test runs, reads of at least this size are counted, even below the elision threshold,
 * since short reads occur in either mode.
 */
#define METERED_READ ((size_t)4 * KIB)

/* The program has read @length bytes, in either mode. It may be called with any lock held. */
void meter_input(size_t length);

/*
 * Counts a copy of @length bytes, and returns whether the last input was recent. Without input
 * there are no slices, so no test could tell whether the copies that are elided pay.
 */
bool meter_covers_copy(size_t length);

/* Elision is starting anew, so what was measured no longer holds. */
void meter_restart(void);
/* The child's CPU time starts from zero, so the slice in progress does not count. */
void meter_after_fork_in_child(void);

#endif
