#include "shim/wait/wait.h"

#include "shim/socket/readiness.h"
#include "shim/wait/channel.h"

/* With no channel or no descriptor to be woken through, a thread looks again this often. */
#define BLIND_NAP MILLISECOND
/* With no acceld all traffic is the kernel's, which wakes it. That may last for days. */
#define BLIND_NAP_IF_LOST (50 * MILLISECOND)

static void for_each_sock(struct wait *wait, void (*act)(uint32_t channel, uint32_t endpoint))
{
	for (size_t i = 0; i < wait->sock_count; i++) {
		if (wait->socks[i])
			act(wait->channel, wait->socks[i]->id);
	}
}

static void stop_watching(struct wait *wait)
{
	if (!wait->channel)
		return;
	for_each_sock(wait, channel_unwatch);
	channel_give_back(wait->channel);
	wait->channel = 0;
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

static int sleep_once(struct wait *wait, struct spin *spin)
{
	bool on_futex = !wait->fd_count && !wait->sleep.mask;
	struct pollfd *doorbell = &wait->fds[wait->fd_count];
	uint64_t blind_nap = session.lost ? BLIND_NAP_IF_LOST : BLIND_NAP;
	int result;

	if (wait->sock_count && !wait->channel && (wait->channel = channel_borrow()))
		for_each_sock(wait, channel_watch);
	*doorbell = (struct pollfd){ -1, POLLIN };
	if (wait->channel && !on_futex)
		doorbell->fd = channel_doorbell(wait->channel);
	if (!wait->channel || (!on_futex && doorbell->fd < 0))
		return sleep_on_fds(&wait->sleep, spin, wait->fds, wait->fd_count,
				    wait->sock_count ? blind_nap : NEVER);

	channel_arm(wait->channel, on_futex ? CHANNEL_ON_FUTEX : CHANNEL_ON_DOORBELL);
	result = wait->check(wait);
	if (result)
		return result;
	if (on_futex)
		return sleep_on_futex(&wait->sleep, spin, &channel_at(wait->channel)->sleep,
				      CHANNEL_ON_FUTEX);
	result = sleep_on_fds(&wait->sleep, spin, wait->fds, wait->fd_count + 1, NEVER);
	if (doorbell->revents)
		channel_drain(wait->channel);
	return result;
}

int wait_for(struct wait *wait)
{
	struct spin spin = { .until = wait->sock_count ? 0 : 1 };
	int result;

	wait->sleep.abandon = abandon;
	while (!(result = wait->check(wait))) {
		spin.now = spin.now ?: clock_now();
		if (call_is_interrupted(wait->sleep.mask))
			result = -EINTR;
		if (result || spin.now >= wait->sleep.deadline)
			break;
		if (spin_step(&spin))
			continue;
		result = sleep_once(wait, &spin);
		if (result && !(result == -EINTR && wait->restarts))
			break;
	}
	spin_end(&spin, result > 0);
	stop_watching(wait);
	if (spin.now && session.arena)
		session_check(spin.now);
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
	return listener_waiting(wait->socks[0]->endpoint) || wait_poll_kernel(wait) > 0;
}

int sock_block(struct sock *sock, short events, struct blocking *blocking)
{
	struct pollfd fds[2] = { { blocking->fd, POLLIN } };
	bool listener = sock_kind(sock) == FILE_LISTENER;
	struct sock_wait own = {
		.wait = { .check = listener ? check_listener : check_connection,
			  .socks = &sock,
			  .sock_count = 1,
			  .fds = fds,
			  .fd_count =
				  listener && file_peek(blocking->fd, FILE_LISTENER) == &sock->file,
			  .restarts = true },
		.events = events,
		.bytes = blocking->bytes,
	};
	int result;

	own.wait.sleep.deadline = blocking_deadline(blocking);
	/* A busy connection never has to wait, and would otherwise keep the signal out. */
	result = call_is_interrupted(NULL) ? -EINTR : wait_for(&own.wait);
	if (result == -EINTR)
		return call_interruption(blocking->timeout);
	return result ? 0 : -EAGAIN;
}

static int check_fd(struct wait *wait)
{
	return wait_poll_kernel(wait) > 0 ? wait->fds[0].revents : 0;
}

int wait_for_fd(int fd, short events, uint64_t deadline)
{
	struct pollfd fds[2] = { { fd, events } };
	struct wait wait = { .sleep.deadline = deadline,
			     .check = check_fd,
			     .fds = fds,
			     .fd_count = 1,
			     .restarts = true };

	return wait_for(&wait);
}
