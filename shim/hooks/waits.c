/* poll, select and epoll. */
#include "shim/hooks/hook.h"
#include "shim/process/descriptors.h"
#include "shim/process/process.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/wait.h"

int __poll_chk(struct pollfd *entries, nfds_t count, int milliseconds, size_t room);
int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		const sigset_t *mask, size_t room);

/* glibc declares the array as write-only, which would make reading it a warning. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

static int milliseconds_in(const struct timespec *timeout)
{
	if (!timeout)
		return -1;
	return (int)min_of(timeout->tv_sec * 1000 + (timeout->tv_nsec + 999999) / 1000000, INT_MAX);
}

int poll(struct pollfd *entries, nfds_t count, int milliseconds)
{
	struct timespec time, *timeout = timeout_from_ms(&time, milliseconds);
	int result = poll_mixed(entries, count, timeout, NULL);

	return result == USE_KERNEL ? REAL(poll)(entries, count, milliseconds_in(timeout))
				    : (int)libc_result(result);
}

int ppoll(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
	  const sigset_t *mask)
{
	struct timespec time = timeout ? *timeout : (struct timespec){ 0, 0 };
	int result = poll_mixed(entries, count, timeout ? &time : NULL, mask);

	return result == USE_KERNEL ? REAL(ppoll)(entries, count, timeout ? &time : NULL, mask)
				    : (int)libc_result(result);
}

int __poll_chk(struct pollfd *entries, nfds_t count, int milliseconds, size_t room)
{
	if (count > room / sizeof(*entries))
		__chk_fail();
	return poll(entries, count, milliseconds);
}

int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
		const sigset_t *mask, size_t room)
{
	if (count > room / sizeof(*entries))
		__chk_fail();
	return ppoll(entries, count, timeout, mask);
}

int select(int count, fd_set *readable, fd_set *writable, fd_set *urgent, struct timeval *timeout)
{
	fd_set *sets[] = { readable, writable, urgent };
	struct timespec time = { 0, 0 };
	int result = USE_KERNEL;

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
	return result == USE_KERNEL ? REAL(select)(count, readable, writable, urgent, timeout)
				    : (int)libc_result(result);
}

int pselect(int count, fd_set *readable, fd_set *writable, fd_set *urgent,
	    const struct timespec *timeout, const sigset_t *mask)
{
	fd_set *sets[] = { readable, writable, urgent };
	struct timespec time = timeout ? *timeout : (struct timespec){ 0, 0 };
	int result;

	count = select_reach(count);
	result = select_mixed(count, sets, timeout ? &time : NULL, mask);
	return result == USE_KERNEL ? REAL(pselect)(count, readable, writable, urgent,
						    timeout ? &time : NULL, mask)
				    : (int)libc_result(result);
}

/* A set is noted from the start, so that its copies are known to be the same. */
static int note_set(int fd)
{
	if (fd >= 0 && process_wants_sockets()) {
		struct epoll_set *set;

		fd_forget(fd);
		process_lock();
		set = epoll_set_for(fd);
		if (set)
			store_relaxed(&set->kernel_reason, NO_REASON);
		process_unlock();
	}
	return fd;
}

int epoll_create(int size)
{
	return note_set(NEW_FD(REAL(epoll_create)(size)));
}

int epoll_create1(int flags)
{
	return note_set(NEW_FD(REAL(epoll_create1)(flags)));
}

int epoll_ctl(int set, int op, int fd, struct epoll_event *event)
{
	int result;

	ON_SOCKET(fd, FILE_SOCKET, epoll_control(sock, set, op, fd, event))
	result = REAL(epoll_ctl)(set, op, fd, event);
	if (!result && op == EPOLL_CTL_ADD && file_peek(fd, FILE_EPOLL))
		epoll_note_member(set, fd);
	note_kernel_activity();
	return result;
}

/* Each hook goes on to its own system call, as a seccomp filter may allow no other. */
static int wait_in_milliseconds(int set, struct epoll_event *events, int room,
				const struct timespec *timeout, const sigset_t *mask UNUSED)
{
	return REAL(epoll_wait)(set, events, room, milliseconds_in(timeout));
}

static int pwait_in_milliseconds(int set, struct epoll_event *events, int room,
				 const struct timespec *timeout, const sigset_t *mask)
{
	return REAL(epoll_pwait)(set, events, room, milliseconds_in(timeout), mask);
}

int epoll_wait(int set, struct epoll_event *events, int room, int milliseconds)
{
	struct timespec timeout;

	return epoll_wait_mixed(set, events, room, timeout_from_ms(&timeout, milliseconds), NULL,
				wait_in_milliseconds);
}

int epoll_pwait(int set, struct epoll_event *events, int room, int milliseconds,
		const sigset_t *mask)
{
	struct timespec timeout;

	return epoll_wait_mixed(set, events, room, timeout_from_ms(&timeout, milliseconds), mask,
				pwait_in_milliseconds);
}

int epoll_pwait2(int set, struct epoll_event *events, int room, const struct timespec *timeout,
		 const sigset_t *mask)
{
	if (timeout && !probe_can_read(timeout, sizeof(*timeout)))
		return REAL(epoll_pwait2)(set, events, room, timeout, mask);
	return epoll_wait_mixed(set, events, room, timeout, mask, REAL(epoll_pwait2));
}
