/* recv() and its kin, deciding in the order of Linux's tcp_recvmsg(). */
#include "shim/elide/borrow.h"
#include "shim/runtime/report.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/wait.h"

/*
 * A read kicks the fast path once this many bytes have been read since the last kick. It is less
 * than half of the smallest receive window.
 */
#define KICK_EVERY KIB

/*
 * Returns the chunk from which to seek the next unread byte, and records it as the cursor of the
 * present chain. There must be unread bytes.
 */
static uint32_t read_cursor(struct endpoint *endpoint)
{
	uint32_t cursor = endpoint_read_cursor(endpoint);

	assert_locked(&endpoint_state(endpoint)->lock);
	store_relaxed(&endpoint->rx_cursor, cursor);
	/*
	 * Stored after the cursor, since an acceld that reattaches the arena reads both unlocked.
	 */
	store_release(&endpoint->rx_epoch, load_relaxed(&endpoint->rx.epoch));
	return cursor;
}

/* Records the bytes from @start to @end as read. Returns whether to kick the fast path. */
static bool consume(struct endpoint *endpoint, uint32_t cursor, uint32_t start, uint32_t end)
{
	struct sock_state *state = endpoint_state(endpoint);

	endpoint_consume(endpoint, cursor, end);
	tally(rx_bytes, end - start);
	if (likely(end - state->rx_at_last_kick < KICK_EVERY))
		return false;
	state->rx_at_last_kick = end;
	return true;
}

/*
 * Moves up to @length unread bytes to the program. Returns whether to kick the fast path. @intake
 * is NULL for a plain copy.
 */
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
	placement_count(sock, position - start);
	return likely(!(flags & MSG_PEEK)) && consume(endpoint, cursor, start, position);
}

/* take() with copy elision. It is not inlined, so that small reads need no stack for the intake. */
NOINLINE static bool take_lazily(struct sock *sock, struct transfer *to, uint32_t length, int flags,
				 struct site *site)
{
	struct intake intake;

	intake.site = site;
	intake.consumes = !(flags & MSG_PEEK);
	intake.to = intake.length = intake.count = 0;
	return take(sock, to, length, flags, &intake);
}

/* Returns the read's call site if elision should borrow the unread bytes, or NULL to copy them. */
static struct site *borrower(struct sock *sock, const struct transfer *to, int flags)
{
	size_t length = min_of(to->left, endpoint_unread(sock->endpoint));
	struct transfer ahead = *to;
	size_t range = length;
	const uint8_t *address;

	if (!length || to->move || flags & MSG_TRUNC)
		return NULL;
	address = transfer_next(&ahead, &range);
	return borrow_plan(address, range, length, self.caller);
}

/*
 * For a read that has found too few bytes: returns 0 at the end of the stream, the connection's
 * error, or -EAGAIN if more may come.
 */
static int end_of_stream(struct sock *sock, uint32_t status, bool may_take_error)
{
	if (status & STATUS_PEER_FIN)
		return 0;
	if (status & STATUS_ENDED)
		return may_take_error ? sock_take_error(sock) : 0;
	return load_relaxed(&sock->endpoint->requests) & REQUEST_SHUT_READ ? 0 : -EAGAIN;
}

/* How many bytes a blocking read waits for. */
static size_t bytes_to_wait_for(struct sock *sock, const struct transfer *to, int flags)
{
	return max_of(flags & MSG_WAITALL ? to->left : min_of(to->left, low_water(sock->endpoint)),
		      1u);
}

FLATTEN size_t sock_receive_at_once(struct sock *sock, void *buffer, size_t room, int flags)
{
	struct endpoint *endpoint = sock->endpoint;
	uint32_t start, length, part, cursor;
	const uint8_t *bytes = NULL;
	bool kick = false;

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
		kick = consume(endpoint, cursor, start, start + length);
		placement_count(sock, length);
	} else {
		length = 0;
	}
	sock_unlock(sock);
	if (kick)
		session_kick(sock->id);
	return length;
}

ssize_t sock_receive(struct sock *sock, int fd, struct transfer *to, int flags)
{
	const struct transfer untouched = *to;
	struct blocking blocking = { .timeout = sock_state(sock)->options.receive_timeout };
	size_t wanted = bytes_to_wait_for(sock, to, flags);

	/* Urgent data causes a hand-back, so a connection in accel never has any. */
	if (unlikely(flags & (MSG_OOB | MSG_ERRQUEUE)))
		return sock_has_left(sock) ? USE_KERNEL : flags & MSG_ERRQUEUE ? -EAGAIN : -EINVAL;
	if (unlikely(load_relaxed(&sock->wants_review)))
		placement_review(sock, fd);
	for (;;) {
		uint32_t status, unread = 0;
		struct site *site = NULL;
		bool kick = false;
		int result;

		if (unlikely(flags & MSG_PEEK))
			*to = untouched;
		if (elision_runs() ||
		    elision_wants(min_of(to->left, endpoint_unread(sock->endpoint)), watch_size))
			site = borrower(sock, to, flags);
		if (unlikely(!sock_lock(sock)))
			return transfer_finish_in_kernel(to, sock, fd, wanted, flags, false,
							 blocking_deadline(&blocking));
		status = sock_status(sock);
		if (likely(status & STATUS_CONNECTED))
			unread = endpoint_unread(sock->endpoint);
		if (unread && unlikely(site))
			kick = take_lazily(sock, to, (uint32_t)min_of(to->left, unread), flags,
					   site);
		else if (unread && likely(to->left))
			kick = take(sock, to, (uint32_t)min_of(to->left, unread), flags, NULL);
		sock_unlock(sock);
		if (kick)
			session_kick(sock->id);

		if (unlikely(to->stopped) && to->error == -ENOMEM &&
		    sock_hand_back_for_shortage(sock)) {
			to->stopped = false;
			to->error = 0;
			continue;
		}
		if (likely(to->done >= wanted) || to->stopped || (unread && !to->left))
			return transfer_result(to, flags & MSG_TRUNC ? 0 : to->error);
		result = end_of_stream(sock, status, !to->done);
		if (result != -EAGAIN || !sock_may_block(sock, flags))
			return transfer_result(to, result);
		blocking.bytes = flags & MSG_PEEK ? wanted : 1;
		result = sock_block(sock, POLLIN, &blocking);
		if (result)
			return transfer_result(to, result);
	}
}
