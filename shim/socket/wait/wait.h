/* One thread's wait for any of a few sockets and kernel descriptors. */
#ifndef ACCEL_SHIM_WAIT_H
#define ACCEL_SHIM_WAIT_H

#include <sys/select.h>

#include "shim/socket/sock.h"
#include "shim/socket/wait/sleep.h"

struct wait {
	struct sleep sleep;
	/* Looks for what is awaited. Returns 0 to go on waiting, or else the wait's result. */
	int (*check)(struct wait *wait);
	/* Optional. Releases what the caller holds, if the thread is cancelled. */
	void (*cancelled)(struct wait *wait);
	/*
	 * For a wait that polls rings, until it first wants to sleep. Returns false if the wait
	 * must check again first.
	 */
	bool (*before_sleep)(struct wait *wait);
	struct sock **socks; /* may hold NULLs */
	size_t sock_count;
	struct pollfd *fds; /* kernel descriptors, with room for the doorbell after them */
	nfds_t fd_count;
	/* Go on after a signal handler that the shim does not know of, such as libc's own. */
	bool restarts;
	bool accepts;	       /* the one socket is a listener, and `fds` is its kernel socket */
	bool has_slept_on_fds; /* since the last check, so their `revents` are up to date */
	/* Borrowed for this wait, or 0. */
	uint32_t ready_set;
	/* When it tried to hand its sockets back since nothing could wake it; or 0. */
	uint64_t gave_up_at;
};

/* Returns check()'s result, 0 at the deadline, or -EINTR. */
int wait_for(struct wait *wait);
/* Polls `fds` without waiting. Returns how many have events, or a negative errno. */
int wait_poll_kernel(struct wait *wait);

/* What a blocking socket call keeps between its waits. */
struct blocking {
	uint64_t timeout; /* SO_RCVTIMEO or SO_SNDTIMEO in microseconds, or 0 */
	uint64_t deadline;
	size_t bytes; /* for POLLIN: how many are worth waking for */
};

/* Returns the call's deadline. The time-out runs from the first call of this function. */
static inline uint64_t blocking_deadline(struct blocking *blocking)
{
	if (!blocking->deadline)
		blocking->deadline =
			blocking->timeout ? clock_now() + blocking->timeout + 1 : NEVER;
	return blocking->deadline;
}

/*
 * Waits for POLLIN or POLLOUT on behalf of a blocking call. Returns 0 when the call should try
 * again, or else what the call should return.
 */
int sock_block(struct sock *sock, short events, struct blocking *blocking);

/* Waits for a kernel descriptor. Returns its events, 0 at the deadline, or -EINTR. */
int wait_for_fd(int fd, short events, uint64_t deadline);
/* As wait_for_fd(), for the result of fd_hold(), whose descriptor may change meanwhile. */
int wait_for_held(struct file *held, short events, uint64_t deadline);

/* poll.c, select.c */

/*
 * Whether a poll() or select() that names @fd needs the shim. If @fd is an epoll set, this also
 * records that it is nested.
 */
bool poll_concerns_us(int fd);
/*
 * ppoll() over accel's sockets and kernel descriptors. Call it from outside a call. If it returns
 * USE_KERNEL, @timeout is the time that remains.
 */
int poll_mixed(struct pollfd *entries, nfds_t count, struct timespec *timeout,
	       const sigset_t *mask);
/*
 * The wait of poll_mixed(), inside a call. With @as_select, only what select() would report ends
 * the wait. @scratch is NULL, or the caller's memory to return if the thread is cancelled.
 */
int poll_until(struct pollfd *entries, nfds_t count, uint64_t deadline, const sigset_t *mask,
	       bool as_select, void *scratch);
/*
 * Programs pass select() their descriptor limit with sets of the usual size. That works because
 * Linux reads no further than its table of descriptors reaches. Where the shim's descriptors have
 * made that table longer, this returns @count cut down to what the program's own would need.
 */
int select_reach(int count);
/*
 * pselect() over accel's sockets and kernel descriptors. Call it from outside a call. It may return
 * USE_KERNEL, and leaves the time that remains in @timeout.
 */
int select_mixed(int count, fd_set *sets[3], struct timespec *timeout, const sigset_t *mask);

#endif
