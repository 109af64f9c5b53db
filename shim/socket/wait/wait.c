#include "shim/socket/wait/wait.h"

#include "shim/socket/readiness.h"
#include "shim/socket/wait/ready_set.h"

/*
 * A thread that nothing can wake must poll. That is rare, since its sockets are first handed back.
 * It sleeps for the time that it has waited divided by this, but for at least SHORTEST_BLIND_NAP
 * and at most SESSION_CHECK_INTERVAL.
 */
#define BLIND_NAP_DIVISOR 16
#define SHORTEST_BLIND_NAP MILLISECOND
/*
 * The sleep can be longer with no acceld: all traffic is then the kernel's, which wakes the thread.
 */
#define BLIND_NAP_IF_LOST (50 * MILLISECOND)

static void for_each_sock(struct wait *wait, void (*act)(uint32_t ready_set, uint32_t endpoint))
{
	for (size_t i = 0; i < wait->sock_count; i++) {
		if (wait->socks[i])
			act(wait->ready_set, wait->socks[i]->id);
	}
}

static void stop_watching(struct wait *wait)
{
	if (!wait->ready_set)
		return;
	for_each_sock(wait, ready_set_unwatch);
	ready_set_give_back(wait->ready_set);
	wait->ready_set = 0;
}

static void abandon(struct sleep *sleep)
{
	struct wait *wait = container_of(sleep, struct wait, sleep);

	stop_watching(wait);
	if (wait->cancelled)
		wait->cancelled(wait);
}

int wait_poll_kernel(struct wait *wait)
{
	struct timespec no_wait = { 0, 0 };
	long ready = 0;

	while (wait->fd_count &&
	       (ready = sys(SYS_ppoll, wait->fds, wait->fd_count, &no_wait)) == -EINTR)
		continue;
	return (int)ready;
}

/*
 * Sleeps on the futex of the wait's one socket. That needs neither a ready set nor a descriptor, so
 * any number of threads can do it.
 */
static int sleep_on_endpoint(struct wait *wait, struct spin *spin)
{
	struct waiter *waiter = &wait->sleep.waiter;
	struct endpoint *endpoint = wait->socks[0]->endpoint;
	uint32_t armed = endpoint_arm(endpoint);
	int result = wait->check(wait);

	if (result)
		return result;
	waiter->endpoint = wait->socks[0]->id;
	waiter->how = READY_SET_ON_ENDPOINT;
	store_relaxed(&waiter->armed, armed);
	return sleep_on_futex(&wait->sleep, spin, &endpoint->sleepers, armed,
			      idle_longest_sleep(waiter, spin->now));
}

static void find_listener(struct wait *wait)
{
	if (wait->accepts)
		wait->fds[0].fd = file_kernel_fd(&wait->socks[0]->file);
}

static int sleep_on_ready_set(struct wait *wait, struct spin *spin)
{
	struct waiter *waiter = &wait->sleep.waiter;
	struct pollfd *doorbell = &wait->fds[wait->fd_count];
	uint64_t longest;
	int result;

	waiter->ready_set = wait->ready_set;
	waiter->how = wait->fd_count ? READY_SET_ON_DOORBELL : READY_SET_ON_FUTEX;
	store_relaxed(&waiter->armed, waiter->how);
	ready_set_arm(wait->ready_set, waiter->how);
	result = wait->check(wait);
	if (result)
		return result;
	longest = idle_longest_sleep(waiter, spin->now);
	if (!wait->fd_count)
		return sleep_on_futex(&wait->sleep, spin, &ready_set_at(wait->ready_set)->sleep,
				      READY_SET_ON_FUTEX, longest);
	idle_reads_fds(waiter);
	find_listener(wait);
	*doorbell = (struct pollfd){ ready_set_doorbell(wait->ready_set), POLLIN };
	result = sleep_on_fds(&wait->sleep, spin, wait->fds, wait->fd_count + 1, longest);
	if (doorbell->revents)
		ready_set_drain(wait->ready_set);
	return result;
}

/* Whether accel may yet have an event for the socket, which may be NULL. */
static bool may_change(struct sock *sock)
{
	return sock && !(sock_status(sock) & STATUS_RETIRED);
}

static bool needs_waking(struct wait *wait)
{
	for (size_t i = 0; i < wait->sock_count; i++) {
		if (may_change(wait->socks[i]))
			return true;
	}
	return false;
}

static bool can_be_woken(struct wait *wait)
{
	if (!wait->ready_set && (wait->ready_set = ready_set_borrow()))
		for_each_sock(wait, ready_set_watch);
	return wait->ready_set &&
	       (!wait->fd_count || ready_set_fetch_doorbell(wait->ready_set) >= 0);
}

/*
 * Sleeps with no way to be woken by accel, because the program or acceld is out of ready sets or
 * descriptors, or acceld is stalled. The first time, it hands the sockets back instead if it can:
 * the kernel needs neither.
 */
COLD static int sleep_unwatched(struct wait *wait, struct spin *spin)
{
	uint64_t nap = SESSION_CHECK_INTERVAL;

	if (session.lost && needs_waking(wait)) {
		nap = BLIND_NAP_IF_LOST;
	} else if (needs_waking(wait) && !wait->gave_up_at) {
		wait->gave_up_at = spin->now;
		/* A hand-back would wait for an acceld that has just failed to answer. */
		for (size_t i = 0; i < wait->sock_count && !session.is_behind; i++) {
			if (may_change(wait->socks[i]))
				fd_escape(load_relaxed(&wait->socks[i]->file.fd), REASON_resources);
		}
		return 0;
	} else if (needs_waking(wait)) {
		nap = clamp((spin->now - wait->gave_up_at) / BLIND_NAP_DIVISOR, SHORTEST_BLIND_NAP,
			    nap);
	}
	return sleep_on_fds(&wait->sleep, spin, wait->fds, wait->fd_count, nap);
}

static int sleep_once(struct wait *wait, struct spin *spin)
{
	struct waiter *waiter = &wait->sleep.waiter;

	if (wait->before_sleep && !wait->before_sleep(wait))
		return 0;
	if (!wait->sock_count) {
		wait->has_slept_on_fds = true;
		return sleep_on_fds(&wait->sleep, spin, wait->fds, wait->fd_count,
				    SESSION_CHECK_INTERVAL);
	}
	if (wait->sock_count == 1 && wait->socks[0] && !wait->fd_count)
		return sleep_on_endpoint(wait, spin);
	/*
	 * Threads in accept() follow a leader from their first sleep, so that only one needs a
	 * doorbell.
	 */
	if (wait->accepts && idle_follows(waiter, &wait->socks[0]->file, spin->now))
		return sleep_as_follower(&wait->sleep, spin);
	return can_be_woken(wait) ? sleep_on_ready_set(wait, spin) : sleep_unwatched(wait, spin);
}

int wait_for(struct wait *wait)
{
	struct spin spin = { .is_for_rings = !wait->sock_count };
	int result;

	wait->sleep.abandon = abandon;
	wait->sleep.waiter = (struct waiter){ 0 };
	wait->gave_up_at = 0;
	while (!(result = wait->check(wait))) {
		spin.now = spin.now ?: clock_now();
		if (call_is_interrupted(wait->sleep.mask))
			result = -EINTR;
		if (result || spin.now >= wait->sleep.deadline)
			break;
		if ((wait->sock_count || wait->before_sleep) && spin_step(&spin))
			continue;
		result = sleep_once(wait, &spin);
		if (result && !(result == -EINTR && wait->restarts))
			break;
	}
	spin_end(&spin, result > 0);
	idle_end(&wait->sleep.waiter, spin.now);
	stop_watching(wait);
	if (spin.now && session.arena)
		sockets_check_session(spin.now);
	return result;
}

struct sock_wait {
	struct wait wait;
	short events;
	size_t bytes;
};

static int check_connection(struct wait *wait)
{
	struct sock_wait *own = container_of(wait, struct sock_wait, wait);
	struct sock *sock = wait->socks[0];

	if (own->events == POLLOUT)
		return endpoint_events(sock->endpoint, POLLOUT) != 0;
	return endpoint_events(sock->endpoint, POLLRDHUP) ||
	       (sock_status(sock) & STATUS_CONNECTED &&
		endpoint_unread(sock->endpoint) >= own->bytes);
}

static int check_listener(struct wait *wait)
{
	find_listener(wait);
	return listener_waiting(wait->socks[0]->endpoint) || wait_poll_kernel(wait) > 0;
}

int sock_block(struct sock *sock, short events, struct blocking *blocking)
{
	struct pollfd fds[2] = { { -1, POLLIN } };
	bool listener = sock_kind(sock) == FILE_LISTENER;
	struct sock_wait own = {
		.wait = { .check = listener ? check_listener : check_connection,
			  .socks = &sock,
			  .sock_count = 1,
			  .fds = fds,
			  .fd_count = listener,
			  .accepts = listener,
			  .restarts = true },
		.events = events,
		.bytes = blocking->bytes,
	};
	int result;

	own.wait.sleep.deadline = blocking_deadline(blocking);
	/*
	 * Check for a signal first. A long call on a busy connection may never sleep, and would
	 * defer it throughout.
	 */
	result = call_is_interrupted(NULL) ? -EINTR : wait_for(&own.wait);
	if (result == -EINTR)
		return call_interruption(blocking->timeout);
	return result ? 0 : -EAGAIN;
}

struct fd_wait {
	struct wait wait;
	struct file *held; /* or NULL */
};

static int check_fd(struct wait *wait)
{
	struct file *held = container_of(wait, struct fd_wait, wait)->held;
	int ready = wait_poll_kernel(wait);

	/*
	 * If the descriptor has been closed, that poll was of another file. Repeat it on the copy.
	 */
	if (held && wait->fds[0].fd != file_kernel_fd(held)) {
		wait->fds[0].fd = file_kernel_fd(held);
		ready = wait_poll_kernel(wait);
	}
	if (held && wait->fds[0].fd < 0)
		return POLLNVAL;
	return ready > 0 ? wait->fds[0].revents : 0;
}

static int wait_in_kernel(int fd, struct file *held, short events, uint64_t deadline)
{
	struct pollfd fds[2] = { { fd, events } };
	struct fd_wait own = { .wait = { .sleep.deadline = deadline,
					 .check = check_fd,
					 .fds = fds,
					 .fd_count = 1,
					 .restarts = true },
			       .held = held };

	return wait_for(&own.wait);
}

int wait_for_fd(int fd, short events, uint64_t deadline)
{
	return wait_in_kernel(fd, NULL, events, deadline);
}

int wait_for_held(struct file *held, short events, uint64_t deadline)
{
	return wait_in_kernel(file_kernel_fd(held), held, events, deadline);
}
