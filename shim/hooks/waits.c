/* poll, select and epoll. */
#include "shim/hooks/serve.h"
#include "shim/process/descriptors.h"
#include "shim/process/process.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/wait.h"

int __poll_chk(struct pollfd *entries, nfds_t count, int milliseconds, size_t room);
int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		const sigset_t *mask, size_t room);

/* glibc declares poll()'s array as write-only, so gcc would warn of reading it. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

/* Rounds up. A NULL @timeout, which means none, gives -1. */
static int milliseconds_in(const struct timespec *timeout)
{
	if (!timeout)
		return -1;
	return (int)min_of(timeout->tv_sec * 1000 + (timeout->tv_nsec + 999999) / 1000000, INT_MAX);
}

long serve_poll(enum front front, struct pollfd *entries, nfds_t count, int milliseconds)
{
	struct timespec time, *timeout = timeout_from_ms(&time, milliseconds);
	struct poll_call call;
	long result;

	tracked_poll_begins(&call);
	result = poll_mixed(entries, count, timeout, NULL);
	/* poll_mixed() has left in `timeout` the time that remains. */
	if (result == USE_KERNEL)
		result = PASS_ON_OLD(front, poll, entries, count, milliseconds_in(timeout));
	return tracked_poll_ends(&call, result);
}

EXPORT int poll(struct pollfd *entries, nfds_t count, int milliseconds)
{
	return (int)libc_result(serve_poll(FRONT_LIBC, entries, count, milliseconds));
}

/* The system call leaves the remaining time in @timeout. libc's function hides that. */
long serve_ppoll(enum front front, struct pollfd *entries, nfds_t count, struct timespec *timeout,
		 const sigset_t *mask)
{
	uint64_t start = front == FRONT_RAW ? clock_now() : 0, deadline;
	struct poll_call call;
	int result;

	tracked_poll_begins(&call);
	result = poll_mixed(entries, count, timeout, mask);
	if (result == USE_KERNEL)
		return tracked_poll_ends(
			&call, front == FRONT_LIBC
				       ? from_libc(REAL(ppoll)(entries, count, timeout, mask))
				       : unchecked_sys(SYS_ppoll, entries, count, timeout, mask,
						       SIGNAL_BYTES));
	tracked_poll_ends(&call, result);
	if (front == FRONT_LIBC)
		return result;
	deadline = deadline_after(start, timeout);
	if (deadline != NEVER)
		*timeout = time_left(deadline, clock_now() + DEADLINE_SLACK);
	return result;
}

EXPORT int ppoll(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		 const sigset_t *mask)
{
	struct timespec time = timeout ? *timeout : (struct timespec){ 0, 0 };
	struct timespec *copy = timeout ? &time : NULL;

	return (int)libc_result(serve_ppoll(FRONT_LIBC, entries, count, copy, mask));
}

/* Programs built with _FORTIFY_SOURCE call these two. @room is the array's real size. */

EXPORT int __poll_chk(struct pollfd *entries, nfds_t count, int milliseconds, size_t room)
{
	if (count > room / sizeof(*entries))
		__chk_fail();
	return poll(entries, count, milliseconds);
}

EXPORT int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		       const sigset_t *mask, size_t room)
{
	if (count > room / sizeof(*entries))
		__chk_fail();
	return ppoll(entries, count, timeout, mask);
}

long serve_select(enum front front, int count, fd_set *readable, fd_set *writable, fd_set *urgent,
		  struct timeval *timeout)
{
	fd_set *sets[] = { readable, writable, urgent };
	struct timespec time = { 0, 0 };
	struct poll_call call;
	long result = USE_KERNEL;

	tracked_poll_begins(&call);
	count = select_reach(count);
	if (timeout && timeout->tv_sec <= UINT32_MAX)
		time = (struct timespec){ timeout->tv_sec + timeout->tv_usec / 1000000,
					  timeout->tv_usec % 1000000 * 1000 };
	else if (timeout)
		time.tv_sec = timeout->tv_sec;
	if (!timeout || (timeout->tv_sec >= 0 && timeout->tv_usec >= 0)) {
		result = select_mixed(count, sets, timeout ? &time : NULL, NULL);
		if (timeout)
			*timeout = (struct timeval){ time.tv_sec, time.tv_nsec / 1000 };
	}
	if (result == USE_KERNEL)
		result = PASS_ON_OLD(front, select, count, readable, writable, urgent, timeout);
	return tracked_poll_ends(&call, result);
}

EXPORT int select(int count, fd_set *readable, fd_set *writable, fd_set *urgent,
		  struct timeval *timeout)
{
	return (int)libc_result(
		serve_select(FRONT_LIBC, count, readable, writable, urgent, timeout));
}

long serve_pselect6(enum front front, int count, fd_set *readable, fd_set *writable, fd_set *urgent,
		    struct timespec *timeout, const struct sized_mask *mask)
{
	fd_set *sets[] = { readable, writable, urgent };
	struct poll_call call;
	int result;

	if (front == FRONT_RAW && mask && !probe_can_read(mask, sizeof(*mask)))
		return USE_KERNEL;
	tracked_poll_begins(&call);
	count = select_reach(count);
	result = select_mixed(count, sets, timeout, mask ? mask->signals : NULL);
	if (result == USE_KERNEL && front == FRONT_RAW)
		result = (int)unchecked_sys(SYS_pselect6, count, readable, writable, urgent,
					    timeout, mask);
	else if (result == USE_KERNEL)
		result = (int)from_libc(REAL(pselect)(count, readable, writable, urgent, timeout,
						      mask ? mask->signals : NULL));
	return tracked_poll_ends(&call, result);
}

EXPORT int pselect(int count, fd_set *readable, fd_set *writable, fd_set *urgent,
		   const struct timespec *timeout, const sigset_t *mask)
{
	struct timespec time = timeout ? *timeout : (struct timespec){ 0, 0 };
	const struct sized_mask sized = { mask, SIGNAL_BYTES };

	return (int)libc_result(serve_pselect6(FRONT_LIBC, count, readable, writable, urgent,
					       timeout ? &time : NULL, &sized));
}

/* Enters a new epoll set in the table at once, so that dup() can record its copies. Returns @fd. */
static int note_set(int fd)
{
	if (fd >= 0 && process_wants_sockets()) {
		struct epoll_set *set;

		fd_forget(fd);
		process_lock();
		set = epoll_set_for(fd);
		if (set) {
			store_relaxed(&set->kernel_reason, NO_REASON);
			set->poll_list.has_escaped = false;
		}
		process_unlock();
	}
	return fd;
}

long serve_epoll_create(enum front front, int size)
{
	return note_set(NEW_FD(PASS_ON_OLD(front, epoll_create, size)));
}

EXPORT int epoll_create(int size)
{
	return (int)libc_result(serve_epoll_create(FRONT_LIBC, size));
}

long serve_epoll_create1(enum front front, int flags)
{
	return note_set(NEW_FD(PASS_ON(front, epoll_create1, flags)));
}

EXPORT int epoll_create1(int flags)
{
	return (int)libc_result(serve_epoll_create1(FRONT_LIBC, flags));
}

INLINED long serve_epoll_ctl(enum front front, int set, int op, int fd, struct epoll_event *event)
{
	long result = ON_EITHER_SIDE(
		fd, WITH_SOCKET(sock, fd, FILE_SOCKET, epoll_control(sock, set, op, fd, event)),
		tracked_epoll_control(set, op, fd, event));

	if (result != USE_KERNEL)
		return result;
	result = PASS_ON(front, epoll_ctl, set, op, fd, event);
	if (!result && op == EPOLL_CTL_ADD && file_peek(fd, FILE_EPOLL))
		epoll_note_member(set, fd);
	note_kernel_activity();
	return result;
}

EXPORT int epoll_ctl(int set, int op, int fd, struct epoll_event *event)
{
	return (int)libc_result(serve_epoll_ctl(FRONT_LIBC, set, op, fd, event));
}

/*
 * The ways to wait on a set that is all the kernel's. Each call is passed on as itself, since a
 * seccomp filter may allow no other.
 */

static int libc_epoll_wait(int set, struct epoll_event *events, int room,
			   const struct timespec *timeout, const sigset_t *mask UNUSED)
{
	return (int)from_libc(REAL(epoll_wait)(set, events, room, milliseconds_in(timeout)));
}

static int raw_epoll_wait(int set, struct epoll_event *events, int room,
			  const struct timespec *timeout, const sigset_t *mask UNUSED)
{
	return (int)PASS_ON_OLD(FRONT_RAW, epoll_wait, set, events, room, milliseconds_in(timeout));
}

static int libc_epoll_pwait(int set, struct epoll_event *events, int room,
			    const struct timespec *timeout, const sigset_t *mask)
{
	return (int)from_libc(REAL(epoll_pwait)(set, events, room, milliseconds_in(timeout), mask));
}

static int raw_epoll_pwait(int set, struct epoll_event *events, int room,
			   const struct timespec *timeout, const sigset_t *mask)
{
	return (int)unchecked_sys(SYS_epoll_pwait, set, events, room, milliseconds_in(timeout),
				  mask, SIGNAL_BYTES);
}

static int libc_epoll_pwait2(int set, struct epoll_event *events, int room,
			     const struct timespec *timeout, const sigset_t *mask)
{
	return (int)from_libc(REAL(epoll_pwait2)(set, events, room, timeout, mask));
}

static int raw_epoll_pwait2(int set, struct epoll_event *events, int room,
			    const struct timespec *timeout, const sigset_t *mask)
{
	return (int)unchecked_sys(SYS_epoll_pwait2, set, events, room, timeout, mask, SIGNAL_BYTES);
}

INLINED long serve_epoll_wait(enum front front, int set, struct epoll_event *events, int room,
			      int milliseconds)
{
	struct timespec timeout;

	return epoll_wait_mixed(set, events, room, timeout_from_ms(&timeout, milliseconds), NULL,
				front == FRONT_LIBC ? libc_epoll_wait : raw_epoll_wait);
}

EXPORT int epoll_wait(int set, struct epoll_event *events, int room, int milliseconds)
{
	return (int)libc_result(serve_epoll_wait(FRONT_LIBC, set, events, room, milliseconds));
}

INLINED long serve_epoll_pwait(enum front front, int set, struct epoll_event *events, int room,
			       int milliseconds, const sigset_t *mask)
{
	struct timespec timeout;

	return epoll_wait_mixed(set, events, room, timeout_from_ms(&timeout, milliseconds), mask,
				front == FRONT_LIBC ? libc_epoll_pwait : raw_epoll_pwait);
}

EXPORT int epoll_pwait(int set, struct epoll_event *events, int room, int milliseconds,
		       const sigset_t *mask)
{
	return (int)libc_result(
		serve_epoll_pwait(FRONT_LIBC, set, events, room, milliseconds, mask));
}

INLINED long serve_epoll_pwait2(enum front front, int set, struct epoll_event *events, int room,
				const struct timespec *timeout, const sigset_t *mask)
{
	if (timeout && !probe_can_read(timeout, sizeof(*timeout)))
		return USE_KERNEL;
	return epoll_wait_mixed(set, events, room, timeout, mask,
				front == FRONT_LIBC ? libc_epoll_pwait2 : raw_epoll_pwait2);
}

EXPORT int epoll_pwait2(int set, struct epoll_event *events, int room,
			const struct timespec *timeout, const sigset_t *mask)
{
	return SERVED_OR(serve_epoll_pwait2(FRONT_LIBC, set, events, room, timeout, mask),
			 REAL(epoll_pwait2)(set, events, room, timeout, mask));
}
