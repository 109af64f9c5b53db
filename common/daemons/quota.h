/* One user's limits as the fast path enforces them. It lies in the core, out of programs' reach. */
#ifndef ACCEL_QUOTA_H
#define ACCEL_QUOTA_H

#include "common/base/base.h"

#define NS_PER_US 1000u

/* A user who has paused may catch up on this much time. It also covers a late fast path. */
#define QUOTA_BURST (20 * MILLISECOND)

/* No window is rationed below this, which has room for two full segments. */
#define LEAST_GRANT (4 * KIB)

enum direction {
	SENDING,
	RECEIVING
};

struct quota {
	_Alignas(CACHE_LINE) _Atomic uint64_t rate; /* bytes a second, or 0 for no limit */
	_Atomic uint32_t buffer_cap;		    /* for each connection, or 0 */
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
 * The window for one turn of a receiving flow: enough for one flow alone to reach the rate, and
 * less as the backlog grows, so that many flows together still take short turns.
 */
static inline uint32_t quota_window_grant(struct quota *quota, uint32_t round_trip, uint64_t now)
{
	uint64_t period = QUOTA_BURST + 2 * min_of((uint64_t)round_trip, SECOND);
	uint64_t time = period * period / (period + quota_backlog(quota, RECEIVING, now));

	return (uint32_t)clamp(load_relaxed(&quota->rate) * time / SECOND, (uint64_t)LEAST_GRANT,
			       (uint64_t)INT32_MAX / 2);
}

/* Keeps the arithmetic here within 64 bits: 8 Tbit/s. */
#define MOST_RATE UINT64_C(1000000000000)

#endif
