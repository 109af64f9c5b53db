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
#define BUSY_POLL_SLOW_YIELD 700
#define BUSY_POLL_MIN_BACKOFF (2 * MILLISECOND)
#define BUSY_POLL_MAX_BACKOFF (256 * MILLISECOND)

/* After this many spins in a row that found nothing, only one wait in PROBE_EVERY spins. */
#define BUSY_POLL_MAX_MISSES 8
#define BUSY_POLL_PROBE_PERIOD 16

struct busy_poll {
	uint64_t resume_at; /* no yields before this */
	uint64_t backoff;
	uint32_t misses;
};

/* Starts a wait. Returns when its spin should end: @now if there should be none. */
static inline uint64_t busy_poll_begin(struct busy_poll *busy_poll, uint64_t now)
{
	if (now < busy_poll->resume_at || (busy_poll->misses >= BUSY_POLL_MAX_MISSES &&
					   ++busy_poll->misses % BUSY_POLL_PROBE_PERIOD))
		return now;
	return now + SPIN_TIME;
}

static inline void busy_poll_yielded(struct busy_poll *busy_poll, uint64_t before, uint64_t after)
{
	if (likely(after - before < BUSY_POLL_SLOW_YIELD))
		return;
	/* A slow yield soon after the last pause means that the neighbour is still there. */
	if (before < busy_poll->resume_at + 2 * BUSY_POLL_MIN_BACKOFF)
		busy_poll->backoff =
			clamp(4 * busy_poll->backoff, BUSY_POLL_MIN_BACKOFF, BUSY_POLL_MAX_BACKOFF);
	else
		busy_poll->backoff = 0;
	busy_poll->resume_at = after + busy_poll->backoff;
}

/* Ends a spin. */
static inline void busy_poll_end(struct busy_poll *busy_poll, bool found_work)
{
	if (found_work)
		busy_poll->misses = 0;
	else if (busy_poll->misses < BUSY_POLL_MAX_MISSES)
		busy_poll->misses++;
}

#endif
