/*
 * Whether a thread with nothing to do should yield and look again, or sleep.
 *
 * Yielding is right on a core of one's own, where it returns at once, and on a core shared with
 * the other side of accel, which gets the CPU without the cost of a wake-up. It is wrong beside a
 * CPU-bound task, which keeps the core for milliseconds, and it is waste when no work comes. Both
 * cases are recognised by their effects, so nothing needs to be configured.
 */
#ifndef ACCEL_BUSY_POLL_H
#define ACCEL_BUSY_POLL_H

#include "common/base/base.h"

/* How long to keep looking before going to sleep. */
#define SPIN_TIME 100

/* A yield that takes longer has given the core to a task that does not give it back. */
#define SLOW_YIELD 700
#define SHORTEST_PAUSE (2 * MILLISECOND)
#define LONGEST_PAUSE (256 * MILLISECOND)

/* After this many spins in a row that found nothing, only one wait in PROBE_EVERY spins. */
#define FRUITLESS_SPINS 8
#define PROBE_EVERY 16

struct patience {
	uint64_t resume_at; /* no yields before this */
	uint64_t pause;
	uint32_t fruitless;
};

/* Starts a wait. Returns when its spin should end: @now if there should be none. */
static inline uint64_t patience_begin(struct patience *patience, uint64_t now)
{
	if (now < patience->resume_at ||
	    (patience->fruitless >= FRUITLESS_SPINS && ++patience->fruitless % PROBE_EVERY))
		return now;
	return now + SPIN_TIME;
}

static inline void patience_yielded(struct patience *patience, uint64_t before, uint64_t after)
{
	if (likely(after - before < SLOW_YIELD))
		return;
	/* A slow yield soon after the last pause means that the neighbour is still there. */
	if (before < patience->resume_at + 2 * SHORTEST_PAUSE)
		patience->pause = clamp(4 * patience->pause, SHORTEST_PAUSE, LONGEST_PAUSE);
	else
		patience->pause = 0;
	patience->resume_at = after + patience->pause;
}

/* Ends a spin. */
static inline void patience_end(struct patience *patience, bool found_work)
{
	if (found_work)
		patience->fruitless = 0;
	else if (patience->fruitless < FRUITLESS_SPINS)
		patience->fruitless++;
}

#endif
