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

struct busy_poll {
	uint64_t resume_at; /* no yields before this */
	uint64_t pause;
	uint32_t fruitless;
};

/* Starts a wait. Returns when its spin should end: @now if there should be none. */
static inline uint64_t busy_poll_begin(struct busy_poll *busy_poll, uint64_t now)
{
	if (now < busy_poll->resume_at ||
	    (busy_poll->fruitless >= FRUITLESS_SPINS && ++busy_poll->fruitless % PROBE_EVERY))
		return now;
	return now + SPIN_TIME;
}

static inline void busy_poll_yielded(struct busy_poll *busy_poll, uint64_t before, uint64_t after)
{
	if (likely(after - before < SLOW_YIELD))
		return;
	/* A slow yield soon after the last pause means that the neighbour is still there. */
	if (before < busy_poll->resume_at + 2 * SHORTEST_PAUSE)
		busy_poll->pause = clamp(4 * busy_poll->pause, SHORTEST_PAUSE, LONGEST_PAUSE);
	else
		busy_poll->pause = 0;
	busy_poll->resume_at = after + busy_poll->pause;
}

/* Ends a spin. */
static inline void busy_poll_end(struct busy_poll *busy_poll, bool found_work)
{
	if (found_work)
		busy_poll->fruitless = 0;
	else if (busy_poll->fruitless < FRUITLESS_SPINS)
		busy_poll->fruitless++;
}

#endif
