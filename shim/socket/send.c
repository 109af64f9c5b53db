/* send() and its kin, deciding in the order of Linux's tcp_sendmsg(). */
#include "shim/runtime/report.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/wait.h"

/*
 * The flags that only the kernel can serve. Linux ignores those that accel does not know. That
 * includes MSG_ZEROCOPY unless SO_ZEROCOPY is set, which causes a hand-back.
 */
#define KERNEL_ONLY_FLAGS (MSG_OOB | MSG_FASTOPEN)

void sock_set_cork(struct sock *sock, bool more)
{
	struct endpoint *endpoint = sock->endpoint;
	bool wanted = more || sock_state(sock)->options.values[OPT_CORK];

	assert_locked(&sock_state(sock)->lock);
	if (likely(wanted == !!(load_relaxed(&endpoint->requests) & REQUEST_CORK)))
		return;
	/* A new cork must not catch earlier bytes that the fast path has not yet seen. */
	store_relaxed(&endpoint->tx_pushed, load_relaxed(&endpoint->tx.written));
	atomic_fetch_xor(&endpoint->requests, REQUEST_CORK);
}

static int broken_pipe(struct sock *sock, int flags)
{
	int error = sock_take_error(sock) ?: -EPIPE;

	if (error == -EPIPE && !(flags & MSG_NOSIGNAL))
		signals_raise_pipe();
	return error;
}

static bool is_closed_for_sending(struct sock *sock)
{
	return sock_status(sock) & STATUS_ENDED ||
	       load_relaxed(&sock->endpoint->requests) & REQUEST_SHUT_WRITE;
}

/* Returns what it queued, or a negative errno: -EAGAIN if it must wait. */
static ssize_t queue_some(struct sock *sock, struct transfer *from, int flags)
{
	ssize_t queued = 0;

	if (unlikely(is_closed_for_sending(sock)))
		return -EPIPE;
	if (unlikely(!(sock_status(sock) & STATUS_CONNECTED)))
		return -EAGAIN;
	sock_set_cork(sock, flags & MSG_MORE);
	if (likely(from->left))
		queued = sendq_append(sock, from);
	if (likely(queued >= 0)) {
		tally(tx_bytes, queued);
		placement_count(sock, (uint32_t)queued);
	}
	return queued || !from->left || from->stopped ? queued : -EAGAIN;
}

FLATTEN size_t sock_send_at_once(struct sock *sock, const void *buffer, size_t length, int flags)
{
	bool sent;

	if (unlikely(flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL) || !buffer || !length ||
		     length > SMALL_CHUNK) ||
	    !sock_lock_if_plain(sock))
		return 0;
	sock_set_cork(sock, false);
	sent = sendq_put_first(sock, buffer, (uint32_t)length);
	placement_count(sock, (uint32_t)length);
	sock_unlock(sock);
	if (unlikely(!sent))
		return 0;
	tally(tx_bytes, length);
	session_kick(sock->id);
	return length;
}

/*
 * Returns the error for MSG_FASTOPEN on an open connection. It is EISCONN unless the host forbids
 * Fast Open, which a setsockopt() on the placeholder socket reveals.
 */
static int refuse_fast_open(int fd)
{
	long result = sys(SYS_setsockopt, fd, IPPROTO_TCP, TCP_FASTOPEN_CONNECT, &(int){ 0 },
			  sizeof(int));

	return result == -EOPNOTSUPP ? -EOPNOTSUPP : -EISCONN;
}

ssize_t sock_send(struct sock *sock, int fd, struct transfer *from, int flags)
{
	struct blocking blocking = { .timeout = sock_state(sock)->options.send_timeout };
	struct endpoint *endpoint = sock->endpoint;

	if (unlikely(flags & MSG_FASTOPEN) && !sock_state(sock)->connecting &&
	    !(sock_status(sock) & (STATUS_ENDED | STATUS_MOVING)))
		return refuse_fast_open(fd);
	/* On a connection that can send no more, urgent data fails as any other would. */
	if (unlikely(flags & KERNEL_ONLY_FLAGS) &&
	    (flags & MSG_FASTOPEN || !is_closed_for_sending(sock)))
		return sock_escape(sock, fd, flags & MSG_OOB ? REASON_urgent_data : REASON_call);
	if (unlikely(load_relaxed(&sock->wants_review)))
		placement_review(sock, fd);
	for (;;) {
		ssize_t result;

		if (unlikely(!sock_lock(sock)))
			return transfer_finish_in_kernel(from, sock, fd, from->done + from->left,
							 flags, true, blocking_deadline(&blocking));
		result = queue_some(sock, from, flags);
		sock_unlock(sock);
		if (likely(result >= 0)) {
			session_kick(sock->id);
			if (likely(!from->left) || from->stopped)
				return transfer_result(from, from->error);
			continue;
		}
		if (unlikely(result == -ENOBUFS) &&
		    (sock_hand_back_for_shortage(sock) || sendq_starve(endpoint)))
			continue;
		if (result == -EPIPE && !from->done)
			return broken_pipe(sock, flags);
		if (result == -EAGAIN && sock_may_block(sock, flags))
			result = sock_block(sock, POLLOUT, &blocking);
		/*
		 * endpoint_events() also asks for an event when there is room again, which an
		 * edge-triggered epoll set needs after a short write.
		 */
		else if (result == -EAGAIN && endpoint_events(endpoint, POLLOUT))
			continue;
		if (result)
			return transfer_result(from, result);
	}
}
