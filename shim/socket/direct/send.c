/*
 * send() and its kin on a direct connection. Nothing waits for room in a ring for longer than it
 * spins: the ring is then flushed, and the kernel's buffers, blocking and events take over.
 */
#include "shim/runtime/memory.h"
#include "shim/runtime/probe.h"
#include "shim/socket/direct/conn.h"
#include "shim/socket/wait/wait.h"

/* A long write is published in pieces of this size, so that the reader copies at the same time. */
#define PIECE_BYTES (64 * KIB)

/* sendfile() copies no more than this through the ring. For more, the kernel saves a copy. */
#define SMALL_FILE (32 * KIB)

enum ring_outcome {
	WROTE,
	IS_FULL,
	NEEDS_KERNEL,
};

/*
 * Whether the write must be held back for more, which only the kernel can do. A crowded reader gets
 * it at once, since holding it back would spare that reader neither a segment nor a wake-up.
 */
static bool must_hold_back(struct tracked *conn, int flags, uint64_t now)
{
	return unlikely(conn->direct->wants_cork || flags & MSG_MORE) &&
	       !peer_is_crowded(conn, now);
}

/* Whether the kernel must have this write, whatever the reader does. */
static bool is_for_kernel(struct tracked *conn, int flags, uint64_t now)
{
	const struct direct *direct = conn->direct;

	return !is_direct(conn) || !direct->knows_written || direct->is_flushing ||
	       direct->is_corked || direct->kernel_holds || must_hold_back(conn, flags, now) ||
	       custody_has_calls(&conn->custody, ONE_WRITER);
}

/*
 * How many bytes our ring may hold, or 0 if the kernel must have the write. A flush must fit into
 * the send buffer, since a reader that hands the connection back waits for it without reading.
 */
static uint32_t ring_capacity(struct tracked *conn, int fd)
{
	struct direct *direct = conn->direct;
	const uint64_t written = load_relaxed(&conn->kernel_written);
	uint64_t queued = written - direct->acknowledged;

	if (unlikely(queued > direct->send_buffer / 2)) {
		queued = socket_unacknowledged(fd);
		direct->acknowledged = written - queued;
		if (queued > direct->send_buffer / 2)
			return 0;
	}
	return min_of(direct->send_buffer - (uint32_t)queued, DIRECT_RING_BYTES);
}

/*
 * Whether a write could go to the ring although the reader has shown no sign of life for a lease.
 */
static bool may_have_died(struct ring_pair rings, uint64_t now)
{
	uint64_t lease = load_relaxed(&ring_theirs(rings)->polls_until);

	return lease == NEVER || (lease && lease < now && ring_has_unsent(rings));
}

static enum ring_outcome write_piece(struct tracked *conn, int fd, struct transfer *from, int flags,
				     uint64_t now)
{
	struct direct *direct = conn->direct;
	const struct transfer before = *from;
	enum ring_result result;
	struct ring_span span;
	uint32_t capacity, length;
	size_t first;

	if (unlikely(may_have_died(direct->rings, now)) &&
	    now - load_relaxed(&direct->kernel_quiet_at) >= KERNEL_INTERVAL)
		direct_ask_kernel(conn, fd, now);
	capacity = likely(!is_for_kernel(conn, flags, now)) ? ring_capacity(conn, fd) : 0;
	if (unlikely(!capacity))
		return NEEDS_KERNEL;
	peer_sleep(conn);
	result = ring_reserve(direct->rings, capacity, now, &span);
	if (unlikely(result == RING_CORRUPT))
		direct_abort(conn, fd);
	if (result != RING_OK)
		return NEEDS_KERNEL;
	length = (uint32_t)min_of(from->left, (size_t)PIECE_BYTES);
	/* Linux delivers a message of this size whole, and some programs rely on that. */
	if (span.length < min_of(length, capacity))
		return IS_FULL;
	length = min_of(length, span.length);
	first = min_of((size_t)length, span.parts[0].iov_len);
	transfer_copy(from, span.parts[0].iov_base, first, true, NULL);
	transfer_copy(from, span.parts[1].iov_base, length - first, true, NULL);
	if (likely(ring_commit(direct->rings, &span, length) == RING_OK)) {
		gain_add(&direct->gain.accelerated, length);
	} else if (ring_withdraw(direct->rings, &span, length)) {
		*from = before;
		return NEEDS_KERNEL;
	} else {
		gain_add(&direct->gain.by_kernel, length);
		direct_flush(conn, fd);
	}
	report_add(&ring_ours(direct->rings)->report.sent, length);
	tally(tx_bytes, length);
	return WROTE;
}

/* Returns an error that the kernel's socket would not give, once; or 0. Under the lock. */
static long take_error(struct tracked *conn, int fd)
{
	if (likely(!load_relaxed(&conn->direct->error)))
		return 0;
	socket_int_option(fd, SOL_SOCKET, SO_ERROR);
	return -atomic_exchange(&conn->direct->error, 0);
}

/* The ring is empty, and the caller has the lock. */
static void begin_kernel_write(struct tracked_call *call)
{
	struct tracked *conn = call->conn;
	struct direct *direct = conn->direct;

	if (is_direct(conn) && direct->wants_cork && must_hold_back(conn, 0, clock_now()))
		direct_set_cork(conn, call->fd, true);
	direct->kernel_holds = call->flags & MSG_MORE;
	call->ends_sleep = direct->is_corked || direct->kernel_holds ? 0 : peer_sleep(conn);
	call_begin_in_kernel(call);
}

/* As direct_before_kernel_send(). With @has_sent, an error is left for the next call. */
static long enter_kernel(struct tracked_call *call, bool has_sent)
{
	struct tracked *conn = call->conn;
	long result = 0;

	while (!result && !call->is_in_kernel) {
		bool is_full = false;

		if (call_has_lost_fd(call))
			return -EBADF;
		call_enter();
		if (!call_try_kernel(call)) {
			conn_lock(conn);
			if (has_rings(conn)) {
				direct_serve(conn, call->fd);
				is_full = !direct_flush(conn, call->fd);
				if (load_relaxed(&conn->direct->error))
					result = has_sent ? -EPIPE : take_error(conn, call->fd);
				if (!is_full && !result)
					begin_kernel_write(call);
			}
			conn_unlock(conn);
		}
		if (is_full && !result)
			result = socket_cookie(call->fd) == conn->cookie ? call_await_kernel(call)
									 : -EBADF;
		call_leave();
	}
	return result;
}

long direct_before_kernel_send(struct tracked_call *call)
{
	return enter_kernel(call, false);
}

/* Writes to the ring for as long as that is possible. */
static void write_to_ring(struct tracked_call *call, struct transfer *from, int flags)
{
	struct tracked *conn = call->conn;
	struct spin spin = { .now = clock_now(), .is_for_rings = true };
	enum ring_outcome outcome;

	do {
		conn_lock(conn);
		outcome = NEEDS_KERNEL;
		if (likely(has_rings(conn))) {
			direct_serve(conn, call->fd);
			/* The reply may come before the program waits for it. */
			lease_renew(conn, spin.now);
			outcome = write_piece(conn, call->fd, from, flags, spin.now);
		}
		conn_unlock(conn);
		if (outcome == WROTE && from->left) {
			spin_end(&spin, true);
			spin = (struct spin){ .now = clock_now(), .is_for_rings = true };
		}
	} while (from->left && outcome != NEEDS_KERNEL && !load_relaxed(&self.deferred) &&
		 (outcome == WROTE || spin_step(&spin)));
	spin_end(&spin, outcome == WROTE);
}

long direct_send(struct tracked_call *call, struct transfer *from, int flags)
{
	long result = 0;
	bool is_interrupted;

	call_enter();
	write_to_ring(call, from, flags);
	is_interrupted =
		from->done && load_relaxed(&self.deferred) && conn_may_block(call->conn, flags);
	call_leave();
	while (from->left && !is_interrupted && !(result = enter_kernel(call, from->done))) {
		/* As on Linux, a write that has sent some bytes raises no SIGPIPE. */
		result = transfer_in_kernel(call, from, flags | (from->done ? MSG_NOSIGNAL : 0),
					    true);
		call_enter();
		call_end_in_kernel(call, (size_t)max_of(result, 0));
		/* Nor does it report an error, so that must be kept for the next call. */
		if (from->done && (result == -ECONNRESET || result == -ETIMEDOUT))
			store_relaxed(&call->conn->direct->error, (int)-result);
		call_leave();
		if (result != (long)call->asked)
			break;
	}
	/* The descriptor has been closed past the hooks, and its number is another file's. */
	if (unlikely(result == -ENOTSOCK) && !from->done)
		fd_forget(call->fd);
	return transfer_result(from, result);
}

static bool ring_takes_write(struct tracked *conn, int fd)
{
	const uint64_t now = clock_now();
	struct ring_span span = { 0 };

	conn_lock(conn);
	if (has_rings(conn) && !is_for_kernel(conn, 0, now)) {
		peer_sleep(conn);
		ring_reserve(conn->direct->rings, ring_capacity(conn, fd), now, &span);
	}
	conn_unlock(conn);
	return span.length >= SMALL_FILE;
}

long direct_send_file(struct tracked_call *call, int file, off_t *offset, size_t count)
{
	struct _pthread_cleanup_buffer cleanup;
	struct iovec bytes = { 0 };
	struct transfer from = { &bytes };
	long result = USE_KERNEL;

	if (!offset || !count || count > SMALL_FILE || !probe_can_write(offset, sizeof(*offset)))
		return USE_KERNEL;
	call_enter();
	bytes.iov_base = ring_takes_write(call->conn, call->fd) ? scratch_take(count) : NULL;
	if (bytes.iov_base)
		_pthread_cleanup_push(&cleanup, scratch_return, bytes.iov_base);
	call_leave();
	if (!bytes.iov_base)
		return USE_KERNEL;
	/* The kernel's sendfile() deals with any error, and with the end of the file. */
	if (sys(SYS_pread64, file, bytes.iov_base, count, *offset) == (long)count) {
		from.left = bytes.iov_len = count;
		result = direct_send(call, &from, 0);
		*offset += max_of(result, 0);
	}
	_pthread_cleanup_pop(&cleanup, true);
	return result;
}
