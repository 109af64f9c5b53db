/* One thread's wait for any of a few sockets and kernel descriptors. */
#ifndef ACCEL_SHIM_WAIT_H
#define ACCEL_SHIM_WAIT_H

#include <sys/select.h>

#include "shim/socket/sock.h"
#include "shim/socket/wait/sleep.h"

struct wait {
	struct sleep sleep;
	/* Returns 0 to go on waiting. Anything else is the result. */
	int (*check)(struct wait *wait);
	/* Optional. Releases what the caller holds, if the thread is cancelled. */
	void (*cancelled)(struct wait *wait);
	struct sock **socks; /* may hold NULLs */
	size_t sock_count;
	struct pollfd *fds; /* with room for one more */
	nfds_t fd_count;
	bool restarts; /* after handlers that the shim does not know of, as libc's own */
	bool accepts;  /* `fds` is the kernel's side of the one socket, a listener */
	uint32_t ready_set;
	uint64_t gave_up_at; /* when its sockets were offered to the kernel, or 0 */
};

/* Returns check()'s result, 0 at the deadline, or -EINTR. */
int wait_for(struct wait *wait);
/* Fills in `revents`. Returns how many have some. */
int wait_poll_kernel(struct wait *wait);

/* What a blocking socket call keeps between its waits. */
struct blocking {
	uint64_t timeout; /* or 0 */
	uint64_t deadline;
	size_t bytes; /* for POLLIN: how many are worth waking for */
};

/* The time runs from the first wait. */
static inline uint64_t blocking_deadline(struct blocking *blocking)
{
	if (!blocking->deadline)
		blocking->deadline =
			blocking->timeout ? clock_now() + blocking->timeout + 1 : NEVER;
	return blocking->deadline;
}

/* Returns 0 when it is worth trying again, or else what the call should return. */
int sock_block(struct sock *sock, short events, struct blocking *blocking);

/* For a kernel descriptor. Returns its events, 0 at the deadline, or -EINTR. */
int wait_for_fd(int fd, short events, uint64_t deadline);
/* The same for the result of fd_hold(), whose descriptor may change meanwhile. */
int wait_for_held(struct file *held, short events, uint64_t deadline);

/* poll.c and select.c. They are called from outside a call, and may return USE_KERNEL. */
bool poll_concerns_us(int fd);
/* With USE_KERNEL, @timeout is the time that remains. */
int poll_mixed(struct pollfd *entries, nfds_t count, struct timespec *timeout,
	       const sigset_t *mask);
/* Inside a call. With @as_select, only what select() would report ends the wait. */
int poll_until(struct pollfd *entries, nfds_t count, uint64_t deadline, const sigset_t *mask,
	       bool as_select, void *scratch);
/*
 * Programs pass select() their descriptor limit with sets of the usual size. That works because
 * Linux reads no further than its table of descriptors reaches. Where the shim's descriptors have
 * made that table longer, this returns @count cut down to what the program's own would need.
 */
int select_reach(int count);
/* Leaves the time that remains in @timeout. */
int select_mixed(int count, fd_set *sets[3], struct timespec *timeout, const sigset_t *mask);

#endif
