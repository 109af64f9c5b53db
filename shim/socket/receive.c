/* recv() and its kin, deciding in the order of Linux's tcp_recvmsg(). */
#include "shim/elide/borrow.h"
#include "shim/runtime/report.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/wait.h"

/* The fast path hears of reads in steps of this, less than half of the smallest window. */
#define TELL_EVERY KIB

/* The socket has unread bytes. */
static uint32_t read_cursor(struct endpoint *endpoint)
{
	uint32_t cursor = endpoint_read_cursor(endpoint);

	assert_locked(&endpoint_state(endpoint)->lock);
	store_relaxed(&endpoint->rx_cursor, cursor);
	/* After the cursor, for an acceld that adopts the arena. */
	store_release(&endpoint->rx_epoch, load_relaxed(&endpoint->rx.epoch));
	return cursor;
}

/* Returns whether the fast path should hear of it. */
static bool consume(struct endpoint *endpoint, uint32_t cursor, uint32_t start, uint32_t end)
{
	struct sock_state *state = endpoint_state(endpoint);

	endpoint_consume(endpoint, cursor, end);
	tally(rx_bytes, end - start);
	if (likely(end - state->rx_told < TELL_EVERY))
		return false;
	state->rx_told = end;
	return true;
}

/* Returns as consume() does. @intake is NULL for a plain copy. */
static inline bool take(struct sock *sock, struct transfer *to, uint32_t length, int flags,
			struct intake *intake)
{
	struct endpoint *endpoint = sock->endpoint;
	uint32_t start = load_relaxed(&endpoint->rx_consumed), position = start;
	uint32_t cursor = read_cursor(endpoint);

	while (length && likely(!to->stopped)) {
		uint32_t part = length, next = cursor;
		const uint8_t *bytes = stream_seek(&session.arena->store, &next, position, &part);

		if (unlikely(!bytes || !arena_reach_byte(bytes))) {
			to->stopped = true;
			to->error = bytes ? -ENOMEM : -EIO;
			break;
		}
		if (unlikely(flags & MSG_TRUNC))
			transfer_count(to, part);
		else
			part = (uint32_t)transfer_copy(to, (uint8_t *)bytes, part, false, intake);
		cursor = part ? next : cursor;
		position += part;
		length -= part;
	}
	if (intake)
		intake_flush(intake);
	return likely(!(flags & MSG_PEEK)) && consume(endpoint, cursor, start, position);
}

/* Its own function, so that small reads need no room for the pieces. */
NOINLINE static bool take_lazily(struct sock *sock, struct transfer *to, uint32_t length, int flags,
				 struct site *site)
{
	struct intake intake;

	intake.site = site;
	intake.consumes = !(flags & MSG_PEEK);
	intake.to = intake.length = intake.count = 0;
	return take(sock, to, length, flags, &intake);
}

/* The site for which the waiting bytes are to be borrowed, if they are. */
static struct site *borrower(struct sock *sock, const struct transfer *to, int flags)
{
	size_t length = min_of(to->left, endpoint_unread(sock->endpoint));
	struct transfer ahead = *to;
	size_t run = length;
	const uint8_t *address;

	if (!length || to->move || flags & MSG_TRUNC)
		return NULL;
	address = transfer_next(&ahead, &run);
	return borrow_plan(address, run, length, self.caller);
}

/* Why a call that has found nothing should not wait: 0 at the end, an error, or -EAGAIN if not. */
static int end_of_stream(struct sock *sock, uint32_t status, bool may_take_error)
{
	if (status & STATUS_PEER_FIN)
		return 0;
	if (status & STATUS_ENDED)
		return may_take_error ? sock_take_error(sock) : 0;
	return load_relaxed(&sock->endpoint->requests) & REQUEST_SHUT_READ ? 0 : -EAGAIN;
}

static size_t target_of(struct sock *sock, const struct transfer *to, int flags)
{
	return max_of(flags & MSG_WAITALL ? to->left : min_of(to->left, low_water(sock->endpoint)),
		      1u);
}

FLATTEN size_t sock_receive_at_once(struct sock *sock, void *buffer, size_t room, int flags)
{
	struct endpoint *endpoint = sock->endpoint;
	uint32_t start, length, part, cursor;
	const uint8_t *bytes = NULL;
	bool tell = false;

	if (unlikely(flags & ~MSG_DONTWAIT || !buffer) || elision_runs() ||
	    !sock_lock_if_plain(sock))
		return 0;
	start = load_relaxed(&endpoint->rx_consumed);
	length = part =
		(uint32_t)min_of(room, (size_t)(load_acquire(&endpoint->rx.written) - start));
	if (likely(length >= low_water(endpoint)) && !elision_wants(length, watch_size)) {
		cursor = read_cursor(endpoint);
		bytes = stream_seek(&session.arena->store, &cursor, start, &part);
	}
	if (likely(bytes && part == length && arena_reach_byte(bytes))) {
		memcpy(buffer, bytes, length);
		tell = consume(endpoint, cursor, start, start + length);
	} else {
		length = 0;
	}
	sock_unlock(sock);
	if (tell)
		session_kick(sock->id);
	return length;
}

ssize_t sock_receive(struct sock *sock, int fd, struct transfer *to, int flags)
{
	const struct transfer untouched = *to;
	struct blocking blocking = { .timeout = sock_state(sock)->options.receive_timeout };
	size_t target = target_of(sock, to, flags);

	/* Urgent data hands a connection back, so here there is never any. */
	if (unlikely(flags & (MSG_OOB | MSG_ERRQUEUE)))
		return sock_has_left(sock) ? USE_KERNEL : flags & MSG_ERRQUEUE ? -EAGAIN : -EINVAL;
	for (;;) {
		uint32_t status, unread = 0;
		struct site *site = NULL;
		bool tell = false;
		int result;

		endpoint_settle(sock->endpoint);
		if (unlikely(flags & MSG_PEEK))
			*to = untouched;
		if (elision_runs() ||
		    elision_wants(min_of(to->left, endpoint_unread(sock->endpoint)), watch_size))
			site = borrower(sock, to, flags);
		if (unlikely(!sock_lock(sock)))
			return transfer_finish_in_kernel(to, sock, fd, target, flags, false,
							 blocking_deadline(&blocking));
		status = sock_status(sock);
		if (likely(status & STATUS_CONNECTED))
			unread = endpoint_unread(sock->endpoint);
		if (unread && unlikely(site))
			tell = take_lazily(sock, to, (uint32_t)min_of(to->left, unread), flags,
					   site);
		else if (unread && likely(to->left))
			tell = take(sock, to, (uint32_t)min_of(to->left, unread), flags, NULL);
		sock_unlock(sock);
		if (tell)
			session_kick(sock->id);

		if (unlikely(to->stopped) && to->error == -ENOMEM && sock_give_up(sock)) {
			to->stopped = false;
			to->error = 0;
			continue;
		}
		if (likely(to->done >= target) || to->stopped || (unread && !to->left))
			return transfer_result(to, flags & MSG_TRUNC ? 0 : to->error);
		result = end_of_stream(sock, status, !to->done);
		if (result != -EAGAIN || !sock_may_block(sock, flags))
			return transfer_result(to, result);
		blocking.bytes = flags & MSG_PEEK ? target : 1;
		result = sock_block(sock, POLLIN, &blocking);
		if (result)
			return transfer_result(to, result);
	}
}
