/* Busy-polling: a thread that waits for accel's sockets yields for a while before it sleeps. */
#ifndef ACCEL_SHIM_SPIN_H
#define ACCEL_SHIM_SPIN_H

#include "common/base/base.h"

/*
 * The busy-polling of one wait. The caller sets `now` and `is_for_rings`, and leaves the rest zero.
 */
struct spin {
	uint64_t now;
	uint64_t began_at, until;
	bool yielded;
	bool is_for_rings; /* and for none of the fast path's sockets */
};

/* Yields the CPU once, and updates `now`. Returns false when it is time to sleep instead. */
bool spin_step(struct spin *spin);
/* Call it when the wait ends. @found_work tells the policy whether the busy-polling paid off. */
void spin_end(struct spin *spin, bool found_work);

#endif
