/* recv() and its kin on a direct connection. */
#include "shim/socket/direct/conn.h"
#include "shim/socket/wait/spin.h"

/*
 * How long non-blocking reads wait for bytes that the peer is flushing, which were readable a
 * moment ago. This is the sum for a whole takeover, or a peer could hold up an event loop again and
 * again.
 */
#define FLUSH_WAIT (20 * MILLISECOND)

/* How many times in a row a read copies bytes that the peer then turns out to have flushed. */
#define MOST_VOID_COPIES 4

struct reading {
	struct tracked_call *call;
	struct tracked *conn;
	struct transfer *to;
	int flags;
	size_t wanted;		/* how many bytes a blocking read waits for */
	bool has_ended;		/* the kernel has reported the end of the stream, or an error */
	bool has_met_flush;	/* in its last attempt */
	uint64_t flush_seen_at; /* by the last attempt; or 0 */
	struct spin spin;
};

/* Most reads need no clock, so it is read at the first use. */
static uint64_t time_of(struct reading *reading)
{
	return reading->spin.now = reading->spin.now ?: clock_now();
}

static bool is_peek(const struct reading *reading)
{
	return reading->flags & MSG_PEEK;
}

/* Takes the ring's bytes in @span. Returns false if the peer has flushed them meanwhile. */
static bool take_from_ring(struct reading *reading, const struct ring_span *span)
{
	struct direct *direct = reading->conn->direct;
	struct direct_report *report = &ring_ours(direct->rings)->report;
	struct transfer *to = reading->to;
	const struct transfer before = *to;
	uint32_t length = (uint32_t)min_of((size_t)span->length, to->left);
	size_t first = min_of((size_t)length, span->parts[0].iov_len);

	if (unlikely(reading->flags & MSG_TRUNC)) {
		transfer_count(to, length);
	} else {
		transfer_copy(to, span->parts[0].iov_base, first, false, NULL);
		transfer_copy(to, span->parts[1].iov_base, length - first, false, NULL);
	}
	if (unlikely(ring_consume(direct->rings, span, is_peek(reading) ? 0 : length) != RING_OK)) {
		*to = before;
		return false;
	}
	if (likely(!is_peek(reading))) {
		gain_add(&direct->gain.accelerated, length);
		report_add(&report->received, length);
		report_add(&report->received_by_ring, length);
		tally(rx_bytes, length);
		tally(direct_ring_bytes, length);
	}
	return true;
}

/* Takes the result of a read from the kernel that has brought no bytes. Under the lock. */
static void note_end(struct reading *reading, long result)
{
	struct tracked *conn = reading->conn;

	reading->has_ended = true;
	if (result)
		store_relaxed(&conn->direct->error, (int)-result);
	direct_leave(conn, reading->call->fd, NO_REASON);
}

static bool is_connection_error(long result)
{
	return result == -ECONNRESET || result == -ETIMEDOUT || result == -EPIPE ||
	       result == -ECONNABORTED;
}

/*
 * Whether a read that has some bytes already would now take the socket's error. Linux leaves that
 * for the next call.
 */
static bool would_take_error(const struct reading *reading)
{
	int fd = reading->call->fd;

	return unlikely(reading->to->done) && !is_peek(reading) && socket_events(fd) & POLLERR &&
	       !socket_unread(fd);
}

/* Reads the kernel's socket without waiting. Returns as recv() does. */
static long take_from_kernel(struct reading *reading)
{
	struct tracked *conn = reading->conn;
	long got =
		would_take_error(reading)
			? 0
			: transfer_in_kernel(reading->call, reading->to,
					     (reading->flags & ~MSG_WAITALL) | MSG_DONTWAIT, false);

	if (got > 0 && !is_peek(reading)) {
		atomic_fetch_add(&conn->kernel_read, (uint64_t)got);
		direct_count_kernel_bytes(conn, (size_t)got, false);
	}
	if (!got || is_connection_error(got))
		note_end(reading, got);
	return got;
}

/*
 * Takes all that can be had now: first from the kernel, then from the ring. Unless @trusts_peer, it
 * asks the kernel before it gives up empty-handed, since only that knows of a death. Returns 0, or
 * an error that concerns this call alone.
 */
static long take_available(struct reading *reading, bool trusts_peer)
{
	struct tracked *conn = reading->conn;
	struct direct *direct = conn->direct;
	struct transfer *to = reading->to;
	bool is_drained = reading->has_ended && !is_peek(reading);
	uint64_t peeked = 0;

	for (int void_copies = 0; to->left && void_copies < MOST_VOID_COPIES;) {
		struct ring_span span;
		enum ring_result result =
			ring_peek(direct->rings, load_relaxed(&conn->kernel_read) + peeked,
				  reading->has_ended && !direct->shut_read, &span);
		long got;

		reading->has_met_flush |= (span.found & DIRECT_FLUSHING) != 0;
		if (unlikely(result == RING_CORRUPT)) {
			direct_abort(conn, reading->call->fd);
			break;
		}
		if (likely(span.length)) {
			if (likely(take_from_ring(reading, &span)))
				break;
			void_copies++;
			is_drained = reading->has_ended || peeked;
			continue;
		}
		if (is_drained || (result == RING_OK && (to->done || trusts_peer) &&
				   (to->done >= reading->wanted || !direct_has_kernel_news(conn))))
			break;
		got = take_from_kernel(reading);
		if (got < 0 && got != -EAGAIN && !reading->has_ended)
			return got;
		peeked = is_peek(reading) ? (uint64_t)max_of(got, 0) : 0;
		is_drained = got < (long)reading->call->asked || is_peek(reading);
	}
	return 0;
}

/* Returns the connection's error once, and otherwise 0 for the end of the stream. */
static long report_end(struct tracked *conn, int fd)
{
	int error = atomic_exchange(&conn->direct->error, 0);

	/* This takes the kernel's own error, which ours stands for. */
	if (error)
		socket_int_option(fd, SOL_SOCKET, SO_ERROR);
	return -error;
}

/* Whether to look again, because the peer is moving readable bytes from the ring to the kernel. */
static bool awaits_flush(struct reading *reading)
{
	struct direct *direct = reading->conn->direct;
	const uint64_t since = reading->flush_seen_at, now = time_of(reading);
	bool is_flushing = reading->has_met_flush || direct_has_bytes(reading->conn);

	reading->has_met_flush = false;
	reading->flush_seen_at = is_flushing ? now : 0;
	direct->flush_waits += since ? now - since : 0;
	if (direct->flush_waits >= FLUSH_WAIT) {
		store_relaxed(&direct->flush_is_stuck, true);
		return false;
	}
	/* The flush may have ended since the kernel was last asked. */
	return is_flushing || (since && direct_has_kernel_news(reading->conn));
}

/*
 * Makes the program's own call, in the kernel, where it may sleep. The call has been counted.
 * Returns RESTART_CALL if the read must go on.
 */
static long read_in_kernel(struct reading *reading)
{
	struct tracked *conn = reading->conn;
	struct transfer *to = reading->to;
	long got;

	spin_end(&reading->spin, false);
	/*
	 * The kernel does not know of the bytes so far, for which any signal or error ends the
	 * read.
	 */
	if (unlikely(to->done) &&
	    (call_await_kernel(reading->call) || load_relaxed(&self.deferred) ||
	     call_has_lost_fd(reading->call) || would_take_error(reading))) {
		call_end_in_kernel(reading->call, 0);
		return (long)to->done;
	}
	call_leave();
	got = transfer_in_kernel(reading->call, to, reading->flags, true);
	call_enter();
	call_end_in_kernel(reading->call, is_peek(reading) ? 0 : (size_t)max_of(got, 0));
	if (got == (long)reading->call->asked && to->done < reading->wanted && got > 0 &&
	    !is_peek(reading))
		return RESTART_CALL;
	conn_lock(conn);
	if (has_rings(conn) && conn->direct->knows_read && (!got || is_connection_error(got))) {
		note_end(reading, got);
		got = RESTART_CALL;
	} else if (has_rings(conn)) {
		lease_renew(conn, clock_now());
	}
	conn_unlock(conn);
	return got == RESTART_CALL ? got : transfer_result(to, got);
}

enum next_step {
	STEP_RETURN,
	STEP_SPIN,
	STEP_YIELD,
	STEP_KERNEL,
};

/* One attempt, under the lock. Sets *@result if the read is over. */
static enum next_step attempt(struct reading *reading, bool may_spin, long *result)
{
	struct tracked *conn = reading->conn;
	struct direct *direct = conn->direct;
	struct transfer *to = reading->to;
	bool may_block = conn_may_block(conn, reading->flags);
	bool sleeps = may_block && (!may_spin || !is_direct(conn));

	direct_serve(conn, reading->call->fd);
	if (unlikely(!direct->knows_read))
		return STEP_KERNEL;
	if (unlikely(!to->left)) {
		*result = to->error;
		return direct_has_bytes(conn) ? STEP_RETURN : STEP_KERNEL;
	}
	if (unlikely(conn->pollers) &&
	    direct_must_wake_poller(conn, reading->call->fd, time_of(reading)))
		return STEP_YIELD;
	if (sleeps)
		ring_end_lease(direct->rings);
	else if (may_block || !entry_keeps_lease(conn))
		lease_renew(conn, time_of(reading));
	*result = take_available(reading, may_block);
	if (unlikely(!direct->knows_read))
		return STEP_KERNEL;
	if (*result || to->done >= reading->wanted || (to->done && !may_block)) {
		*result = transfer_result(to, *result);
		return STEP_RETURN;
	}
	if (reading->has_ended) {
		*result = to->done ? (long)to->done : report_end(conn, reading->call->fd);
		return STEP_RETURN;
	}
	if (!may_block) {
		*result = -EAGAIN;
		return awaits_flush(reading) ? STEP_YIELD : STEP_RETURN;
	}
	if (!sleeps && load_relaxed(&ring_ours(direct->rings)->polls_until))
		return STEP_SPIN;
	/*
	 * Bytes that have only been peeked at, or that lie behind others, must reach the sleeper
	 * too.
	 */
	if (ring_has_unread(direct->rings))
		ring_ask_for_flush(direct->rings);
	return STEP_KERNEL;
}

long direct_receive(struct tracked_call *call, struct transfer *to, int flags)
{
	struct tracked *conn = call->conn;
	const struct transfer untouched = *to;
	struct reading reading = { call, conn, to, flags,
				   flags & MSG_WAITALL ? max_of(to->left, 1u) : 1 };
	long result = RESTART_CALL;
	bool may_spin = true;

	call_enter();
	reading.spin = (struct spin){ .is_for_rings = true };
	while (result == RESTART_CALL) {
		enum next_step step;

		if (unlikely(flags & MSG_PEEK))
			*to = untouched;
		if (unlikely(call_try_kernel(call))) {
			result = read_in_kernel(&reading);
			continue;
		}
		conn_lock(conn);
		step = has_rings(conn) ? attempt(&reading, may_spin, &result) : STEP_YIELD;
		if (step == STEP_KERNEL)
			call_begin_in_kernel(call);
		/*
		 * The entry may have come off its list while the ring's bytes lay behind the
		 * kernel's.
		 */
		if (step == STEP_RETURN && conn->entry.list &&
		    !load_relaxed(&conn->entry.is_listed) && unlikely(direct_has_bytes(conn)))
			entry_show_bytes(conn, time_of(&reading));
		conn_unlock(conn);
		if (likely(step == STEP_RETURN))
			break;
		result = RESTART_CALL;
		if (step == STEP_KERNEL) {
			if (unlikely(flags & MSG_PEEK))
				*to = untouched;
			result = read_in_kernel(&reading);
		} else if (step == STEP_YIELD) {
			sys(SYS_sched_yield);
			reading.spin.now = clock_now();
		} else if (load_relaxed(&self.deferred) &&
			   (to->done || load_relaxed(&self.interrupting))) {
			result = transfer_result(to, -EINTR);
		} else {
			may_spin = spin_step(&reading.spin);
		}
		/* Another thread has closed the descriptor, as it might have before this call. */
		if (result == RESTART_CALL && call_has_lost_fd(call))
			result = transfer_result(to, reading.has_ended ? 0 : -EBADF);
	}
	spin_end(&reading.spin, true);
	call_leave();
	return result;
}
