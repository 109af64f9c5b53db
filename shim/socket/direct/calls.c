/*
 * Reads and writes of a tracked connection: each goes to the rings, or is counted and goes to the
 * kernel.
 */
#include "shim/socket/direct/conn.h"
#include "shim/socket/wait/wait.h"

/* With any other flag, only the kernel can serve a write. */
#define RING_SEND_FLAGS (MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_EOR)

static uint64_t unit_of(const struct tracked_call *call)
{
	return call->sending ? ONE_WRITER : ONE_READER;
}

void call_begin_in_kernel(struct tracked_call *call)
{
	custody_count(&call->conn->custody, unit_of(call));
	call->is_in_kernel = true;
}

static void stop_counting(struct tracked_call *call)
{
	if (call->is_in_kernel)
		custody_count(&call->conn->custody, -unit_of(call));
	call->is_in_kernel = false;
}

void direct_count_kernel_bytes(struct tracked *conn, size_t bytes, bool sending)
{
	struct direct *direct = conn->direct;
	struct direct_report *report = &ring_ours(direct->rings)->report;

	gain_add(&direct->gain.by_kernel, bytes);
	report_add(sending ? &report->sent : &report->received, bytes);
	if (!sending) {
		tally(rx_bytes, bytes);
		entry_note_kernel_read(conn);
		return;
	}
	tally(tx_bytes, bytes);
	store_relaxed(&direct->writable, false);
	if (direct->knows_written)
		ring_count_kernel_bytes(direct->rings, load_relaxed(&conn->kernel_written));
}

void call_end_in_kernel(struct tracked_call *call, size_t bytes)
{
	struct tracked *conn = call->conn;

	if (bytes)
		atomic_fetch_add(call->sending ? &conn->kernel_written : &conn->kernel_read, bytes);
	/*
	 * The ring stays empty for as long as the call is counted, so report the bytes before that
	 * ends.
	 */
	if (bytes && has_rings(conn)) {
		conn_lock(conn);
		if (has_rings(conn))
			direct_count_kernel_bytes(conn, bytes, call->sending);
		if (call->ends_sleep && has_rings(conn))
			peer_note_woken(conn, call->fd, call->ends_sleep);
		conn_unlock(conn);
	}
	stop_counting(call);
}

bool call_has_lost_fd(struct tracked_call *call)
{
	/* A connection that has been left to the kernel for good is open, but not in the table. */
	return unlikely(file_peek(call->fd, FILE_TRACKED) != &call->conn->file) &&
	       socket_cookie(call->fd) != call->conn->cookie;
}

long call_await_kernel(struct tracked_call *call)
{
	struct timeval limit = { 0 };
	socklen_t size = sizeof(limit);
	uint64_t timeout;
	int result;

	if (!conn_may_block(call->conn, call->flags))
		return -EAGAIN;
	sys(SYS_getsockopt, call->fd, SOL_SOCKET, call->sending ? SO_SNDTIMEO : SO_RCVTIMEO, &limit,
	    &size);
	timeout = (uint64_t)limit.tv_sec * SECOND + (uint64_t)limit.tv_usec;
	result = wait_for_fd(call->fd, call->sending ? POLLOUT : POLLIN,
			     timeout ? clock_now() + timeout : NEVER);
	if (result == -EINTR)
		return call_interruption(timeout) == -EINTR ? -EINTR : 0;
	return !result ? -EAGAIN : result & POLLNVAL ? -EBADF : 0;
}

long transfer_in_kernel(struct tracked_call *call, struct transfer *transfer, int flags,
			bool may_block)
{
	struct transfer rest = *transfer;
	struct iovec range = { NULL, transfer->left };
	struct msghdr message = { .msg_iov = &range, .msg_iovlen = 1 };
	long moved;

	/* The program's list of buffers will do unless the first has been used in part. */
	if (transfer->left && !transfer->skip && !(flags & MSG_TRUNC)) {
		message.msg_iov = (struct iovec *)transfer->iov;
		for (size_t sum = transfer->iov->iov_len; sum < transfer->left;
		     message.msg_iovlen++)
			sum += transfer->iov[message.msg_iovlen].iov_len;
	} else if (transfer->left) {
		range.iov_base = transfer_next(&rest, &range.iov_len);
	}
	call->asked = message.msg_iov == &range ? range.iov_len : transfer->left;
	if (may_block && call->is_cancellable) {
		/* ThreadSanitizer runs signal handlers only in calls that it sees. */
		moved = call->sending ? REAL(sendmsg)(call->fd, &message, flags)
				      : REAL(recvmsg)(call->fd, &message, flags);
		moved = moved < 0 ? -errno : moved;
	} else {
		moved = sys(call->sending ? SYS_sendmsg : SYS_recvmsg, call->fd, &message, flags);
	}
	for (size_t left = (size_t)max_of(moved, 0), part; left; left -= part) {
		part = left;
		transfer_next(transfer, &part);
		transfer_count(transfer, part);
	}
	return moved;
}

static void leave_rings(struct tracked *conn, int fd, enum reason reason)
{
	conn_lock(conn);
	if (has_rings(conn))
		direct_leave(conn, fd, reason);
	conn_unlock(conn);
}

/* Also runs if the thread is cancelled in the kernel, or a signal handler jumps out of the call. */
static void release(void *argument)
{
	struct tracked_call *call = argument;

	call_enter();
	/* Nobody will learn how many bytes the kernel moved, and the rings' order rests on that. */
	if (unlikely(call->is_in_kernel))
		leave_rings(call->conn, call->fd, REASON_call);
	stop_counting(call);
	file_put(&call->conn->file);
	call->conn = NULL;
	call_leave();
}

void calls_after_fork_in_child(void)
{
	struct _pthread_cleanup_buffer top;

	/* libc's chain of clean-ups has each call that this thread is in. */
	_pthread_cleanup_push(&top, NULL, NULL);
	_pthread_cleanup_pop(&top, false);
	for (struct _pthread_cleanup_buffer *link = top.__prev; link; link = link->__prev) {
		struct tracked_call *call = link->__arg;

		if (link->__routine != release)
			continue;
		atomic_fetch_add(&call->conn->file.refs, 1);
		if (call->is_in_kernel)
			call_begin_in_kernel(call);
	}
}

/* Under the modes for tests, a call first moves its connection to where it should be. */
COLD static void move_first(struct tracked *conn, int fd)
{
	if (settings.takeover == TAKEOVER_RANDOM && evidence_draws_move(settings.takeover_seed))
		leave_rings(conn, fd, REASON_seeded);
	if (has_rings(conn) && !is_direct(conn)) {
		process_lock();
		direct_reap(conn);
		process_unlock();
	}
	if (!has_rings(conn))
		offer_consider(conn, fd, true);
}

bool call_try_kernel(struct tracked_call *call)
{
	struct tracked *conn = call->conn;
	bool has_waited = false;

	while (!has_rings(conn)) {
		/* We count the call and then look for rings. A takeover does the reverse. */
		call_begin_in_kernel(call);
		if (likely(!has_rings(conn) &&
			   !(has_waited ? custody_has_owner(&conn->custody)
					: custody_is_elsewhere(&conn->custody))))
			return true;
		stop_counting(call);
		if (!has_rings(conn))
			custody_await(conn, call->fd);
		has_waited = true;
	}
	return false;
}

/*
 * Takes a reference on the connection, if @call's descriptor is tracked. If another thread has
 * moved it to the fast path since the hook found it in the kernel, it is first handed back. The
 * hook has chosen the kernel's way for this call, and the two threads seldom meet like that.
 */
static struct tracked *find_conn(struct tracked_call *call)
{
	struct file *file = file_get(call->fd, FILE_TRACKED | FILE_CONNECTION);

	if (likely(!file || load_relaxed(&file->kind) == FILE_TRACKED))
		return as_tracked(file);
	if (!fd_is_forgotten(call->fd))
		sock_escape(as_sock(file), call->fd, REASON_shared);
	file_put(file);
	return as_tracked(file_get(call->fd, FILE_TRACKED));
}

/* Returns true if the connection has rings. Otherwise the call is the kernel's, and has begun. */
static bool begin(struct tracked_call *call)
{
	bool is_ours = false;

	call_enter();
	while ((call->conn = find_conn(call))) {
		_pthread_cleanup_push(&call->cleanup, release, call);
		if (unlikely(settings.takeover != TAKEOVER_AUTO))
			move_first(call->conn, call->fd);
		is_ours = !call_try_kernel(call);
		call->was_interrupted = load_relaxed(&self.interrupting);
		if (likely(atomic_load(&call->conn->stage) != STAGE_MOVING))
			break;
		_pthread_cleanup_pop(&call->cleanup, false);
		stop_counting(call);
		file_put(&call->conn->file);
		takeover_await();
	}
	call_leave();
	if (is_ours && call->is_cancellable)
		pthread_testcancel();
	return is_ours;
}

static long finish(struct tracked_call *call, long result)
{
	call_enter();
	_pthread_cleanup_pop(&call->cleanup, false);
	release(call);
	call_leave();
	return result;
}

long tracked_end(struct tracked_call *call, long result)
{
	struct tracked *conn = call->conn;
	size_t bytes = call->counts && result > 0 ? (size_t)result : 0;

	if (!conn)
		return result;
	call_enter();
	call_end_in_kernel(call, bytes);
	if (bytes && !has_rings(conn) && settings.takeover == TAKEOVER_AUTO) {
		bool is_due = evidence_add(&conn->evidence, bytes, call->sending);

		if (unlikely(is_due || load_relaxed(&conn->stage) != STAGE_KERNEL))
			offer_consider(conn, call->fd, is_due);
		takeover_try(conn, call->fd);
	}
	finish(call, result);
	call_leave();
	return result;
}

/* Whether a read with @flags would have been asleep on Linux. */
COLD static bool would_sleep(struct tracked_call *call, int flags)
{
	struct tracked *conn = call->conn;
	bool has_bytes;

	call_enter();
	conn_lock(conn);
	has_bytes = has_rings(conn) && direct_has_bytes(conn);
	conn_unlock(conn);
	call_leave();
	return conn_may_block(conn, flags) && !has_bytes && !(socket_events(call->fd) & READABLE);
}

long tracked_receive(struct tracked_call *call, struct msghdr *message, int flags)
{
	struct transfer to;
	bool is_ours;
	long result;

	/* Neither of these reads the stream, and a connection with rings has neither to give. */
	if (unlikely(flags & (MSG_OOB | MSG_ERRQUEUE)))
		return USE_KERNEL;
	call->counts = !(flags & MSG_PEEK);
	call->flags = flags;
	is_ours = begin(call);
	/* Waiting for another holder to give up its rings takes milliseconds. */
	if (unlikely(call->was_interrupted) && call->conn && would_sleep(call, flags))
		return tracked_end(call, -EINTR);
	if (!is_ours)
		return USE_KERNEL;
	if (unlikely(!message || message->msg_iovlen > IOV_MAX))
		return finish(call, !message ? -EFAULT : call->is_file_call ? -EINVAL : -EMSGSIZE);
	result = transfer_init(&to, message->msg_iov, message->msg_iovlen);
	/* MSG_TRUNC discards the bytes, so the buffer may be NULL. */
	if (unlikely(flags & MSG_TRUNC) && to.error) {
		to.error = 0;
		to.left = min_of(message->msg_iov->iov_len, LONGEST_TRANSFER);
	}
	if (likely(!result) && (to.left || to.error || !call->is_file_call))
		result = direct_receive(call, &to, flags);
	if (result >= 0) {
		message->msg_controllen = 0;
		message->msg_namelen = message->msg_name ? 0 : message->msg_namelen;
		message->msg_flags = flags & MSG_CMSG_CLOEXEC;
	}
	return finish(call, result);
}

static long send_in_kernel(struct tracked_call *call)
{
	long result = direct_before_kernel_send(call);

	return result ? finish(call, result) : USE_KERNEL;
}

long tracked_send(struct tracked_call *call, const struct msghdr *message, int flags)
{
	struct transfer from;

	/* The kernel's counts skip an urgent byte, so they are of no use from then on. */
	if (unlikely(flags & MSG_OOB))
		connection_escape(call->fd, REASON_urgent_data);
	call->sending = call->counts = true;
	call->flags = flags;
	if (!begin(call))
		return USE_KERNEL;
	if (unlikely(!message || message->msg_controllen || flags & ~RING_SEND_FLAGS ||
		     transfer_init(&from, message->msg_iov, message->msg_iovlen) || !from.left))
		return send_in_kernel(call);
	return finish(call, direct_send(call, &from, flags));
}

long tracked_send_in_kernel(struct tracked_call *call, bool more)
{
	call->flags = more ? MSG_MORE : 0;
	call->sending = call->counts = true;
	return begin(call) ? send_in_kernel(call) : USE_KERNEL;
}

long tracked_send_file(struct tracked_call *call, int file, off_t *offset, size_t count)
{
	long result;

	call->sending = call->counts = true;
	if (!begin(call))
		return USE_KERNEL;
	result = direct_send_file(call, file, offset, count);
	return result == USE_KERNEL ? send_in_kernel(call) : finish(call, result);
}
