/*
 * Busy-polling: whether a thread with no work should yield and poll again (spin), or sleep.
 *
 * Yielding is right on a CPU that the thread has to itself, where the yield returns at once. It is
 * also right on a CPU that a program shares with the fast path: the other of the two gets the CPU
 * without the cost of a wake-up. It is wrong beside a CPU-bound task, which keeps the CPU for
 * milliseconds, and it is waste when no work comes. Both cases are recognised by their effects, so
 * nothing needs to be configured.
 */
#ifndef ACCEL_BUSY_POLL_H
#define ACCEL_BUSY_POLL_H

#include "common/base/base.h"

/* How long to busy-poll before going to sleep, in microseconds. */
#define BUSY_POLL_TIME 100

/* A yield that takes this many microseconds has given the CPU to a CPU-bound task. */
#define BUSY_POLL_SLOW_YIELD 700
/* After repeated slow yields, busy-polling stops for a time that grows between these bounds. */
#define BUSY_POLL_MIN_BACKOFF (2 * MILLISECOND)
#define BUSY_POLL_MAX_BACKOFF (256 * MILLISECOND)

/* After this many spins in a row that found no work (misses), most waits sleep at once. */
#define BUSY_POLL_MAX_MISSES 8
/* Then only one wait in this many spins, to find out whether spinning pays again. */
#define BUSY_POLL_PROBE_PERIOD 16

struct busy_poll {
	uint64_t resume_at; /* do not busy-poll before this time */
	uint64_t backoff;
	uint32_t misses;
};

/* Starts a wait. Returns the time at which to stop spinning, or @now for no spin at all. */
static inline uint64_t busy_poll_begin(struct busy_poll *busy_poll, uint64_t now)
{
	if (now < busy_poll->resume_at || (busy_poll->misses >= BUSY_POLL_MAX_MISSES &&
					   ++busy_poll->misses % BUSY_POLL_PROBE_PERIOD))
		return now;
	return now + BUSY_POLL_TIME;
}

/* Records a yield that lasted from @before to @after. */
static inline void busy_poll_yielded(struct busy_poll *busy_poll, uint64_t before, uint64_t after)
{
	if (likely(after - before < BUSY_POLL_SLOW_YIELD))
		return;
	/*
	 * A slow yield soon after the last back-off means that the CPU-bound task is still there.
	 */
	if (before < busy_poll->resume_at + 2 * BUSY_POLL_MIN_BACKOFF)
		busy_poll->backoff =
			clamp(4 * busy_poll->backoff, BUSY_POLL_MIN_BACKOFF, BUSY_POLL_MAX_BACKOFF);
	else
		busy_poll->backoff = 0;
	busy_poll->resume_at = after + busy_poll->backoff;
}

/* Ends a spin, and counts it as a miss unless it @found_work. */
static inline void busy_poll_end(struct busy_poll *busy_poll, bool found_work)
{
	if (found_work)
		busy_poll->misses = 0;
	else if (busy_poll->misses < BUSY_POLL_MAX_MISSES)
		busy_poll->misses++;
}

#endif
