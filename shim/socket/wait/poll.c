/* poll() over accel's sockets, direct connections and the kernel's descriptors together. */
#include <pthread.h>
#include <sys/resource.h>

#include "shim/runtime/memory.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/wait.h"

#define ON_STACK 32

/* No descriptor limit is likely to be lower, so a shorter array is not checked against it. */
#define USUAL_LIMIT 1024

struct poll_wait {
	struct wait wait;
	struct pollfd *entries;
	nfds_t count;
	struct polled_direct *directs; /* one for each entry */
	nfds_t direct_count;
	bool as_select, has_sets;
	void *scratch[2]; /* scratch memory: this file's, and the caller's */
};

bool poll_concerns_us(int fd)
{
	return file_peek(fd, FILE_ACCELERATED) || tracked_is_polled(fd) ||
	       (file_peek(fd, FILE_EPOLL) && epoll_nest(fd));
}

static bool is_kernels(const struct pollfd *entry, struct sock *sock)
{
	return entry->fd >= 0 && (!sock || sock_kind(sock) == FILE_LISTENER);
}

static short selected(short revents, short events)
{
	return (short)(revents & (events | POLLNVAL | (events & POLLIN ? POLLHUP : 0) |
				  (events & (POLLIN | POLLOUT) ? POLLERR : 0)));
}

/*
 * Looks at the rings of the direct connections. Returns whether the kernel must be asked as well.
 */
static bool look_at_rings(struct poll_wait *own, uint64_t now)
{
	/* Never report a time-out without having just asked the kernel. */
	bool must_ask = own->direct_count < own->wait.fd_count || now >= own->wait.sleep.deadline;

	for (nfds_t i = 0; i < own->count; i++) {
		const struct pollfd *entry = &own->entries[i];

		if (own->directs[i].conn)
			must_ask |= !polled_look(&own->directs[i], entry->fd,
						 (uint16_t)entry->events, now);
	}
	return must_ask;
}

static bool before_sleep(struct wait *wait)
{
	struct poll_wait *own = container_of(wait, struct poll_wait, wait);
	const uint32_t name = polled_sleep_name();
	bool may_sleep = true;

	wait->before_sleep = NULL;
	for (nfds_t i = 0; i < own->count; i++) {
		if (own->directs[i].conn)
			may_sleep &= polled_before_sleep(&own->directs[i],
							 (uint16_t)own->entries[i].events, name);
	}
	return may_sleep;
}

/* Whether the sleep that has just ended has found events, so that they need not be asked for. */
static bool has_woken_with_events(struct poll_wait *own)
{
	struct wait *wait = &own->wait;
	bool has_slept = wait->has_slept_on_fds && !own->has_sets;

	wait->has_slept_on_fds = false;
	for (nfds_t i = 0; has_slept && i < wait->fd_count; i++) {
		if (wait->fds[i].revents)
			return true;
	}
	return false;
}

static int check(struct wait *wait)
{
	struct poll_wait *own = container_of(wait, struct poll_wait, wait);
	struct pollfd *kernel = wait->fds;
	const uint64_t now = own->direct_count ? clock_now() : 0;
	bool has_woken = has_woken_with_events(own);
	bool asks_kernel = !own->direct_count || look_at_rings(own, now) || has_woken;
	int ready = 0, result;

	for (nfds_t i = 0; own->has_sets && i < wait->fd_count; i++)
		epoll_refresh(kernel[i].fd);
	result = asks_kernel && !has_woken ? wait_poll_kernel(wait) : 0;
	if (result < 0)
		return result;
	for (size_t i = 0; i < own->count; i++) {
		struct pollfd *entry = &own->entries[i];
		struct sock *sock = wait->socks[i];
		uint32_t events =
			sock ? endpoint_events(sock->endpoint, (uint16_t)entry->events) : 0;

		/* If another thread has closed the descriptor, look it up again as Linux would. */
		if (unlikely(sock && (file_peek(entry->fd, FILE_ACCELERATED) != &sock->file)) &&
		    events)
			return RESTART_CALL;
		if (unlikely(events & EVENT_MOVING)) {
			sock_follow(sock);
			return RESTART_CALL;
		}
		if (is_kernels(entry, sock)) {
			if (!own->directs[i].conn)
				events |= (uint16_t)kernel->revents;
			else if (asks_kernel)
				events = polled_merge(&own->directs[i], entry->fd,
						      (uint16_t)entry->events,
						      (uint16_t)kernel->revents, now);
			else
				events = own->directs[i].events;
			kernel->revents = 0;
			/* A hang-up that select() ignores would end every sleep at once. */
			if (own->as_select && events && !selected((short)events, entry->events))
				kernel->fd = -1;
			kernel++;
		}
		entry->revents =
			own->as_select ? selected((short)events, entry->events) : (short)events;
		ready += entry->revents != 0;
	}
	if (ready && own->direct_count)
		polled_note_result(ready, (uint32_t)own->direct_count, now);
	return ready;
}

static void hold_sockets(struct poll_wait *own)
{
	struct wait *wait = &own->wait;

	wait->fd_count = wait->sock_count = own->direct_count = 0;
	for (size_t i = 0; i < own->count; i++) {
		struct pollfd *entry = &own->entries[i];

		do {
			own->directs[i] = (struct polled_direct){ 0 };
			wait->socks[i] = as_sock(file_get(entry->fd, FILE_ACCELERATED));
			if (!wait->socks[i])
				own->direct_count += polled_begin(&own->directs[i], entry->fd);
		} while (unlikely(own->directs[i].must_retry));
		if (wait->socks[i])
			wait->sock_count = own->count;
		else
			own->has_sets |= file_peek(entry->fd, FILE_EPOLL) && epoll_nest(entry->fd);
		if (is_kernels(entry, wait->socks[i]))
			wait->fds[wait->fd_count++] = *entry;
	}
	wait->before_sleep = own->direct_count ? before_sleep : NULL;
}

static void put_sockets(struct wait *wait)
{
	struct poll_wait *own = container_of(wait, struct poll_wait, wait);

	for (size_t i = 0; i < own->count; i++) {
		if (wait->socks[i])
			file_put(&wait->socks[i]->file);
		polled_end(&own->directs[i]);
	}
}

static void free_scratch(struct poll_wait *own)
{
	for (size_t i = 0; i < ARRAY_SIZE(own->scratch); i++) {
		if (own->scratch[i])
			scratch_return(own->scratch[i]);
	}
}

static void cancelled(struct wait *wait)
{
	put_sockets(wait);
	free_scratch(container_of(wait, struct poll_wait, wait));
}

int poll_until(struct pollfd *entries, nfds_t count, uint64_t deadline, const sigset_t *mask,
	       bool as_select, void *scratch)
{
	struct sock *socks[ON_STACK];
	struct polled_direct directs[ON_STACK];
	struct pollfd fds[ON_STACK + 1];
	struct poll_wait own = {
		.wait = { { deadline, mask }, check, cancelled, .socks = socks, .fds = fds },
		.entries = entries,
		.count = count,
		.directs = directs,
		.as_select = as_select,
		.scratch = { NULL, scratch },
	};
	int result;

	if (count > ON_STACK) {
		own.scratch[0] = scratch_take(
			(count + 1) * (sizeof(void *) + sizeof(directs[0]) + sizeof(fds[0])));
		if (!own.scratch[0])
			return -ENOMEM;
		own.wait.socks = own.scratch[0];
		own.directs = (struct polled_direct *)(own.wait.socks + count);
		own.wait.fds = (struct pollfd *)(own.directs + count);
	}
	do {
		hold_sockets(&own);
		result = wait_for(&own.wait);
		put_sockets(&own.wait);
	} while (result == RESTART_CALL);
	own.scratch[1] = NULL;
	free_scratch(&own);
	return call_is_recalled(result) ? USE_KERNEL : result;
}

static bool is_over_limit(nfds_t count)
{
	struct rlimit limit;

	return count > USUAL_LIMIT && !sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit) &&
	       count > limit.rlim_cur;
}

int poll_mixed(struct pollfd *entries, nfds_t count, struct timespec *timeout, const sigset_t *mask)
{
	bool ours = false;
	uint64_t deadline;
	int result;

	if (!load_relaxed(&table_end) || !entries || is_over_limit(count))
		return USE_KERNEL;
	for (nfds_t i = 0; i < count && !ours; i++)
		ours = poll_concerns_us(entries[i].fd);
	if (!ours || (timeout && !timespec_is_valid(timeout)))
		return USE_KERNEL;

	pthread_testcancel();
	call_enter();
	deadline = deadline_after(clock_now(), timeout);
	result = poll_until(entries, count, deadline, mask, false, NULL);
	call_leave();
	if (unlikely(result == USE_KERNEL) && deadline != NEVER)
		*timeout = time_left(deadline, clock_now());
	return (!result || result == -EINTR) && admit_signals(mask) ? -EINTR : result;
}
