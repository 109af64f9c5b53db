/* How a thread sleeps when it has found nothing, so that it misses no signal or cancellation. */
#ifndef ACCEL_SHIM_SLEEP_H
#define ACCEL_SHIM_SLEEP_H

#include <poll.h>

#include "shim/socket/wait/idle.h"
#include "shim/socket/wait/spin.h"

struct sleep {
	uint64_t deadline;
	const sigset_t *mask; /* or NULL */
	/* Undoes the wait if the thread is cancelled in its sleep. */
	void (*abandon)(struct sleep *sleep);
	struct waiter waiter;
};

/*
 * These return early, for a signal or after @longest, so the caller loops. They move `now` on,
 * and return -EINTR if a handler that the shim does not know of has run.
 */
int sleep_on_fds(struct sleep *sleep, struct spin *spin, struct pollfd *fds, nfds_t count,
		 uint64_t longest);
int sleep_on_futex(struct sleep *sleep, struct spin *spin, _Atomic uint32_t *word, uint32_t value,
		   uint64_t longest);

static inline int sleep_as_follower(struct sleep *sleep, struct spin *spin)
{
	return sleep_on_futex(sleep, spin, &sleep->waiter.follows, true, NEVER);
}

/*
 * One step of a rare wait that nothing will wake. Returns false, without sleeping, once a signal or
 * @deadline has come.
 */
bool nap_before(uint64_t deadline);

/* After call_leave(): runs the handlers of signals that only @mask lets in. Says if any ran. */
bool admit_signals(const sigset_t *mask);

static inline bool timespec_is_valid(const struct timespec *time)
{
	return time->tv_sec >= 0 && time->tv_nsec >= 0 && time->tv_nsec < 1000000000;
}

/* A wait never ends early, though both the clock and the time-out are rounded down. */
#define DEADLINE_SLACK 2

/* @timeout is valid, or NULL for none. */
static inline uint64_t deadline_after(uint64_t now, const struct timespec *timeout)
{
	if (!timeout || timeout->tv_sec > UINT32_MAX)
		return NEVER;
	if (!timeout->tv_sec && !timeout->tv_nsec)
		return 0;
	return now + (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_nsec / 1000 +
	       DEADLINE_SLACK;
}

/* For a time that the program gets to see, add DEADLINE_SLACK to @now, or it might have grown. */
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
