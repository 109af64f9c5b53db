/*
 * How a program's thread and a fast-path core pass each other a CPU that they share.
 *
 * The cheapest way is sched_yield(). But separate services lie in separate scheduler groups, and
 * the scheduler keeps groups level: a yield switches only once the caller has used more CPU than
 * the other side. So the side with less work cannot give the CPU away by yielding, and must block.
 *
 * - A thread whose yields do not let the fast path run goes to sleep in the usual way
 *   (shim/socket/wait/spin.c).
 * - A fast path whose yields do not let the thread run parks: it sleeps on `state` until the
 *   thread next waits (fastpath/worker/handover.c).
 *
 * Everything here is a hint. A wrong value costs time, and never an event.
 */
#ifndef ACCEL_HANDOVER_H
#define ACCEL_HANDOVER_H

#include "common/base/base.h"

/* An arena has one record for each CPU. CPUs beyond this number share records. */
#define HANDOVER_CPUS 1024u

/* A side counts as present on a CPU for this many microseconds after it was last seen there. */
#define PRESENCE_TIME 1000u

enum handover_state {
	NO_THREAD,	  /* no thread is known to want this CPU */
	THREAD_YIELDED,	  /* a thread with no work is runnable here */
	THREADS_TURN,	  /* the fast path has given a thread work, and that has not waited since */
	FAST_PATH_PARKED, /* as THREADS_TURN, and the fast path sleeps on this word */
};

struct handover {
	_Alignas(CACHE_LINE) _Atomic uint32_t state;
	/*
	 * The low 32 bits of the time, in microseconds, at which each side was last seen on this
	 * CPU.
	 */
	_Atomic uint32_t thread_seen_at, fast_path_seen_at;
	/* A thread that last waited on this CPU has posted work since the fast path parked. */
	_Atomic bool thread_posted;
};

/* Whether the other side was seen within @time of @now. It may have run since @now was read. */
static inline bool seen_within(_Atomic uint32_t *seen_at, uint64_t now, uint32_t time)
{
	return (uint32_t)now - load_relaxed(seen_at) + PRESENCE_TIME < time + PRESENCE_TIME;
}

static inline bool handover_change(struct handover *handover, uint32_t from, uint32_t to)
{
	return load_relaxed(&handover->state) == from &&
	       atomic_compare_exchange_strong(&handover->state, &from, to);
}

#endif
