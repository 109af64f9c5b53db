/* A thread that waits for accel's sockets yields for a while before it sleeps. */
#ifndef ACCEL_SHIM_SPIN_H
#define ACCEL_SHIM_SPIN_H

#include "common/base/base.h"

/* One wait's spin. The caller sets `now`, and leaves the rest zero. */
struct spin {
	uint64_t now;
	uint64_t began_at, until;
	bool yielded;
};

/* Lets others run once, and moves `now` on. Returns false when it is time to sleep instead. */
bool spin_step(struct spin *spin);
void spin_end(struct spin *spin, bool found_work);

#endif
