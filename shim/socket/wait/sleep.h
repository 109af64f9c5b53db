/* How a thread sleeps when it has found nothing, so that it misses no signal or cancellation. */
#ifndef ACCEL_SHIM_SLEEP_H
#define ACCEL_SHIM_SLEEP_H

#include <poll.h>

#include "shim/socket/wait/idle.h"
#include "shim/socket/wait/spin.h"

struct sleep {
	/* In microseconds of clock_now(), or NEVER. */
	uint64_t deadline;
	const sigset_t *mask; /* the signal mask during the sleep, as for ppoll(); or NULL */
	/* Undoes the wait if the thread is cancelled in its sleep. */
	void (*abandon)(struct sleep *sleep);
	struct waiter waiter;
};

/*
 * These two sleep once, for at most @longest microseconds, so the caller loops. They update
 * spin->now. They return 0, or -EINTR if a signal handler that the shim does not know of has run.
 */
int sleep_on_fds(struct sleep *sleep, struct spin *spin, struct pollfd *fds, nfds_t count,
		 uint64_t longest);
int sleep_on_futex(struct sleep *sleep, struct spin *spin, _Atomic uint32_t *word, uint32_t value,
		   uint64_t longest);

/* Sleeps until this thread becomes the leader (idle.h), or for a signal or the deadline. */
static inline int sleep_as_follower(struct sleep *sleep, struct spin *spin)
{
	return sleep_on_futex(sleep, spin, &sleep->waiter.follows, true, NEVER);
}

/*
 * Sleeps for a millisecond, as one step of a rare wait that nothing will wake. Returns false,
 * without sleeping, once a signal or @deadline has come. The caller holds no lock of the arena.
 */
bool nap_before(uint64_t deadline);

/*
 * Runs the handlers of the pending signals that only @mask unblocks, and returns whether any ran.
 * Call it after call_leave().
 */
bool admit_signals(const sigset_t *mask);

static inline bool timespec_is_valid(const struct timespec *time)
{
	return time->tv_sec >= 0 && time->tv_nsec >= 0 && time->tv_nsec < 1000000000;
}

/*
 * Microseconds added to a deadline. The clock and the time-out are both rounded down, and a wait
 * must never end early.
 */
#define DEADLINE_SLACK 2

/*
 * Returns NEVER if @timeout is NULL, and 0 if it is zero. The caller has checked that it is valid.
 */
static inline uint64_t deadline_after(uint64_t now, const struct timespec *timeout)
{
	if (!timeout || timeout->tv_sec > UINT32_MAX)
		return NEVER;
	if (!timeout->tv_sec && !timeout->tv_nsec)
		return 0;
	return now + (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_nsec / 1000 +
	       DEADLINE_SLACK;
}

/*
 * If the program will see the result, add DEADLINE_SLACK to @now. Otherwise the time left could be
 * longer than the time-out.
 */
static inline struct timespec time_left(uint64_t deadline, uint64_t now)
{
	return to_timespec(deadline - min_of(deadline, now));
}

/* For the calls that count in milliseconds, and take a negative number for no time-out. */
static inline struct timespec *timeout_from_ms(struct timespec *timeout, int milliseconds)
{
	*timeout = (struct timespec){ milliseconds / 1000, milliseconds % 1000 * 1000000L };
	return milliseconds < 0 ? NULL : timeout;
}

#endif
