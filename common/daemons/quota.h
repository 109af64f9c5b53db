/*
 * One user's limits on bandwidth and buffers, as the fast path enforces them. They lie in the
 * daemons' shared memory, out of programs' reach.
 */
#ifndef ACCEL_QUOTA_H
#define ACCEL_QUOTA_H

#include "common/base/base.h"

#define NS_PER_US 1000u

/*
 * A user who has been idle may send this much time's worth of bytes at once. That also makes up for
 * a fast path that runs late.
 */
#define QUOTA_BURST (20 * MILLISECOND)

/* The rate limit never grants fewer bytes at a time. This has room for two full segments of the
 * usual size. */
#define LEAST_GRANT (4 * KIB)

enum direction {
	SENDING,
	RECEIVING
};

struct quota {
	_Alignas(CACHE_LINE) _Atomic uint64_t rate; /* bytes a second, or 0 for no limit */
	_Atomic uint32_t buffer_cap; /* the most bytes that each connection may buffer, or 0 */
	/* By direction: when the rate will have paid for all bytes booked so far, in nanoseconds.
	 */
	_Atomic uint64_t paid_at[2];
};

/* How long a byte that was booked now would wait for those before it. */
static inline uint64_t quota_backlog(struct quota *quota, enum direction direction, uint64_t now)
{
	return max_of(load_relaxed(&quota->paid_at[direction]) / NS_PER_US, now) - now;
}

/*
 * The receive window to grant a rate-limited flow. It is large enough for one flow alone to reach
 * the rate. It shrinks as the user's backlog grows, so that many flows still alternate quickly.
 */
static inline uint32_t quota_window_grant(struct quota *quota, uint32_t round_trip, uint64_t now)
{
	uint64_t period = QUOTA_BURST + 2 * min_of((uint64_t)round_trip, SECOND);
	uint64_t time = period * period / (period + quota_backlog(quota, RECEIVING, now));

	return (uint32_t)clamp(load_relaxed(&quota->rate) * time / SECOND, (uint64_t)LEAST_GRANT,
			       (uint64_t)INT32_MAX / 2);
}

/* The highest rate, in bytes a second (8 Tbit/s). It keeps the arithmetic within 64 bits. */
#define MOST_RATE UINT64_C(1000000000000)

#endif
