/* The life of a connection's rings, from its takeover until it is back in the kernel. */
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>

#include "shim/socket/direct/conn.h"

/* How long a hand-back waits for the peer's flush, and for room for our own. */
#define LAST_WAIT (2 * SECOND)
/* How long a shutdown waits for the peer's flush. If that comes later, it draws a reset. */
#define SHUTDOWN_WAIT (100 * MILLISECOND)
/* How long a flush waits for the reset from a peer that has probably died. */
#define RESET_WAIT (20 * MILLISECOND)

/* After another holder has wanted the connection, this one does not take it over for this long. */
#define SHARED_HOLD_OFF SECOND

_Atomic uint32_t direct_count;

static void set_tcp_option(int fd, int name, int value)
{
	sys(SYS_setsockopt, fd, IPPROTO_TCP, name, &value, sizeof(value));
}

/* Whether @fd is still the connection. It may have been closed past the hooks, and reused. */
static bool is_at(struct tracked *conn, int fd)
{
	return fd >= 0 && socket_cookie(fd) == conn->cookie;
}

void direct_set_cork(struct tracked *conn, int fd, bool on)
{
	if (conn->direct->is_corked != on)
		set_tcp_option(fd, TCP_CORK, on);
	conn->direct->is_corked = on;
}

void direct_read_options(struct tracked *conn, int fd)
{
	/* The kernel counts about twice the payload against its buffer. */
	conn->direct->send_buffer = (uint32_t)socket_int_option(fd, SOL_SOCKET, SO_SNDBUF) / 2;
}

bool direct_attach(struct tracked *conn, int fd, struct ring_pair rings, uint32_t peer)
{
	const uint64_t now = clock_now();
	bool attached;

	assert_holds(RANK_PROCESS);
	if (!is_at(conn, fd) || !custody_claim(&conn->custody))
		return false;
	conn_lock(conn);
	attached = entry_suits_rings(conn) && !conn->is_shut_down;
	if (attached) {
		keeper_adopt(conn);
		*conn->direct = (struct direct){
			.rings = rings,
			.peer = peer,
			.lease_time = LEASE_TIME,
			.wants_nodelay = socket_int_option(fd, IPPROTO_TCP, TCP_NODELAY),
			.is_corked = socket_int_option(fd, IPPROTO_TCP, TCP_CORK),
			.reviewed_at = now,
		};
		conn->direct->wants_cork = conn->direct->is_corked;
		/*
		 * A reply that goes through the ring acknowledges nothing. So Nagle's algorithm
		 * would hold the next write to the kernel back until the delayed ACK.
		 */
		set_tcp_option(fd, TCP_NODELAY, true);
		direct_read_options(conn, fd);
		/* Another holder may have changed this since the offer. */
		store_relaxed(&conn->nonblocking, sys(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK);
		atomic_fetch_add(&direct_count, 1);
		atomic_store(&conn->stage, STAGE_DIRECT);
		direct_serve(conn, fd);
		if (settings.takeover != TAKEOVER_AUTO && __libc_single_threaded)
			lease_renew(conn, now);
	}
	conn_unlock(conn);
	if (!attached) {
		custody_release(&conn->custody, 0);
		return false;
	}
	log_at(LOG_DEBUG, "descriptor %d is taken over, and has rings", fd);
	tally(connections_accelerated, 1);
	tally(connections_kernel, conn->counts_as_kernels ? -1 : 0);
	conn->counts_as_kernels = false;
	return true;
}

void rings_release(struct ring_pair rings)
{
	atomic_fetch_or(&ring_ours(rings)->flags, DIRECT_LEAVING | DIRECT_GONE);
	sys(SYS_munmap, rings.memory, sizeof(*rings.memory));
}

/*
 * Sets our counts of the kernel's bytes, which the rings' positions refer to, from the kernel's
 * own. That can be done for a direction once no call from before the takeover is left in it.
 */
COLD static void learn_counts(struct tracked *conn, int fd)
{
	struct direct *direct = conn->direct;
	bool read = !direct->knows_read && !custody_has_calls(&conn->custody, ONE_READER);
	bool written = !direct->knows_written && !custody_has_calls(&conn->custody, ONE_WRITER);
	struct byte_counts counts;

	if ((!read && !written) || !socket_read_counts(fd, &counts))
		return;
	if (read)
		store_relaxed(&conn->kernel_read, counts.read);
	if (written) {
		store_relaxed(&conn->kernel_written, counts.written);
		ring_count_kernel_bytes(direct->rings, counts.written);
	}
	direct->knows_read |= read;
	direct->knows_written |= written;
	evidence_forget_unseen(&conn->evidence);
}

/* Why the peer is leaving, as far as it concerns our counters. */
static enum reason peers_reason(struct ring_pair rings)
{
	return load_relaxed(&ring_theirs(rings)->report.left_for) ? REASON_peer : NO_REASON;
}

void direct_serve(struct tracked *conn, int fd)
{
	struct direct *direct = conn->direct;

	assert_locked(&conn->lock);
	if (unlikely(ring_must_leave(direct->rings)))
		direct_leave(conn, fd, peers_reason(direct->rings));
	if (unlikely(ring_take_flush_request(direct->rings) || direct->is_flushing))
		direct_flush(conn, fd);
	if (unlikely(!direct->knows_read || !direct->knows_written) && is_direct(conn))
		learn_counts(conn, fd);
}

/* ring_end_of_flush(), or 0 if the peer's ring is ignored. */
static uint64_t end_of_peers_flush(struct tracked *conn)
{
	return conn->direct->knows_read
		       ? ring_end_of_flush(conn->direct->rings, load_relaxed(&conn->kernel_read))
		       : 0;
}

static bool has_bytes_to_read(struct tracked *conn)
{
	return end_of_peers_flush(conn);
}

static bool has_bytes_to_flush(struct tracked *conn)
{
	return conn->direct->knows_written &&
	       (conn->direct->is_flushing || ring_has_unsent(conn->direct->rings));
}

static void stop_using_rings(struct tracked *conn, enum reason reason)
{
	struct ring_pair rings = conn->direct->rings;

	store_relaxed(&ring_ours(rings)->report.left_for, reason == NO_REASON ? 0 : reason + 1);
	ring_leave(rings);
	atomic_store(&conn->stage, STAGE_LEAVING);
}

/*
 * A limit on unsent bytes, from TCP_NOTSENT_LOWAT or its sysctl, can stop a flush for which the
 * send buffer has room. So the last flush, which a hand-back waits for, lifts that limit.
 */
static long send_past_limit(int fd, const struct msghdr *message)
{
	int limit = socket_int_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT);
	long sent;

	set_tcp_option(fd, TCP_NOTSENT_LOWAT, INT_MAX);
	sent = sys(SYS_sendmsg, fd, message, MSG_DONTWAIT | MSG_NOSIGNAL);
	set_tcp_option(fd, TCP_NOTSENT_LOWAT, limit);
	return sent;
}

/*
 * Whether the write that has just been made was answered with a reset. A busy kernel may handle the
 * segment later, in ksoftirqd. That is waited for if the peer has sent a FIN without leaving its
 * rings, and so has probably died.
 */
static bool has_drawn_reset(struct tracked *conn, int fd)
{
	const uint32_t events = socket_events(fd);
	struct timespec limit = to_timespec(RESET_WAIT);

	return events & POLLERR ||
	       (events & POLLRDHUP && !conn->direct->shut_read &&
		!(load_acquire(&ring_theirs(conn->direct->rings)->flags) & DIRECT_LEAVING) &&
		sys(SYS_ppoll, &(struct pollfd){ .fd = fd }, 1, &limit) > 0);
}

/* Sends the bytes of a flush. Returns how many, or a negative errno. */
static long send_span(struct tracked *conn, int fd, struct ring_span *span)
{
	struct msghdr message = { .msg_iov = span->parts, .msg_iovlen = ARRAY_SIZE(span->parts) };
	long sent;

	/* A write to a socket that has been reset would take the error, which is the program's. */
	if (socket_events(fd) & POLLHUP)
		return -EPIPE;
	sent = is_direct(conn) ? sys(SYS_sendmsg, fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL)
			       : send_past_limit(fd, &message);
	if (sent == -ECONNRESET || sent == -ETIMEDOUT)
		store_relaxed(&conn->direct->error, (int)-sent);
	/*
	 * Linux resets a connection that is closed with unread bytes, but cannot see those in a
	 * ring. So if the peer has closed or died with these, we have had a FIN, and only this
	 * write has drawn the reset. The kernel then reports EPIPE, where the program must get
	 * ECONNRESET.
	 */
	if (sent > 0 && has_drawn_reset(conn, fd))
		store_relaxed(&conn->direct->error, ECONNRESET);
	return sent;
}

/* NOLINTNEXTLINE(misc-no-recursion): a failed flush leaves nothing for the next one. */
bool direct_flush(struct tracked *conn, int fd)
{
	struct direct *direct = conn->direct;
	struct ring_span span;
	long sent;

	assert_locked(&conn->lock);
	if (!has_bytes_to_flush(conn))
		return true;
	if (!is_at(conn, fd))
		return false;
	direct->is_flushing = true;
	if (ring_flush(direct->rings, direct->flushed, &span) != RING_OK) {
		direct_abort(conn, fd);
		return true;
	}
	sent = span.length ? send_span(conn, fd, &span) : 0;
	store_relaxed(&direct->writable, false);
	if (sent == -EAGAIN || sent == -ENOMEM || sent == -ENOBUFS)
		return false;
	if (sent < 0) {
		/*
		 * The connection can send no more. A reader that is left takes the rest from the
		 * ring.
		 */
		direct->knows_written = direct->is_flushing = false;
		direct_leave(conn, fd, NO_REASON);
		return true;
	}
	atomic_fetch_add(&conn->kernel_written, (uint64_t)sent);
	direct->flushed += (uint32_t)sent;
	if (sent < span.length)
		return false;
	ring_finish_flush(direct->rings, load_relaxed(&conn->kernel_written));
	direct->is_flushing = false;
	direct->flushed = 0;
	return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): see direct_flush(). */
void direct_leave(struct tracked *conn, int fd, enum reason reason)
{
	bool is_revoked = load_relaxed(&ring_ours(conn->direct->rings)->flags) & DIRECT_REVOKED;

	assert_locked(&conn->lock);
	if (!is_direct(conn))
		return;
	stop_using_rings(conn, reason);
	if (reason != NO_REASON)
		log_at(reason == REASON_idle || reason == REASON_peer ? LOG_DEBUG : LOG_INFO,
		       "descriptor %d is handed back to the kernel: %s", fd, reason_text(reason));
	tally(connections_handed_back, reason != NO_REASON || is_revoked);
	if (!is_at(conn, fd))
		return;
	direct_flush(conn, fd);
	direct_set_cork(conn, fd, conn->direct->wants_cork);
	if (!conn->direct->wants_nodelay)
		set_tcp_option(fd, TCP_NODELAY, false);
	/* The peer goes back to Nagle's algorithm too, so send any ACK that is being delayed. */
	if (reason != NO_REASON || is_revoked)
		set_tcp_option(fd, TCP_QUICKACK, true);
}

void direct_abort(struct tracked *conn, int fd)
{
	struct direct *direct = conn->direct;

	log_at(LOG_ERROR, "descriptor %d is reset: its rings are corrupt, or cannot be emptied",
	       fd);
	stop_using_rings(conn, NO_REASON);
	/* With neither count known, both rings are ignored from now on. */
	direct->knows_read = direct->knows_written = direct->is_flushing = false;
	if (is_at(conn, fd))
		socket_reset(fd);
}

/* Needs both locks. The caller then calls conn_list_remove(), without the connection's. */
static void drop_rings(struct tracked *conn, bool is_open, uint64_t complete_at)
{
	entry_unlist(conn, is_open);
	atomic_store(&conn->stage, STAGE_KERNEL);
	evidence_note_end(&conn->evidence, conn->direct->gain);
	rings_release(conn->direct->rings);
	custody_release(&conn->custody, complete_at);
	atomic_fetch_sub(&direct_count, 1);
}

void direct_reap(struct tracked *conn)
{
	bool is_done;

	assert_holds(RANK_PROCESS);
	/* A vfork child may have closed the epoll set that must get the entry back. */
	if (atomic_load(&conn->stage) != STAGE_LEAVING || in_vfork_child())
		return;
	conn_lock(conn);
	is_done = !has_bytes_to_read(conn) && !has_bytes_to_flush(conn) &&
		  !load_relaxed(&conn->direct->error);
	if (is_done)
		drop_rings(conn, load_relaxed(&conn->file.fd) >= 0, 0);
	conn_unlock(conn);
	if (is_done)
		conn_list_remove(conn);
}

void direct_give_up(struct tracked *conn, int fd, enum reason reason, bool is_closing)
{
	bool is_forked = custody_record(&conn->custody);
	uint64_t complete_at;

	assert_holds(RANK_PROCESS);
	if (!has_rings(conn))
		return;
	conn_lock(conn);
	direct_leave(conn, fd, reason);
	/* Another holder's writes must not overtake a flush that we cannot finish. */
	if (!direct_flush(conn, fd) && is_forked)
		direct_abort(conn, fd);
	complete_at = end_of_peers_flush(conn);
	if (complete_at && is_closing && is_at(conn, fd))
		custody_reset_at_close(&conn->custody, fd);
	if (reason == REASON_shared)
		evidence_hold_off(&conn->evidence, clock_now(), SHARED_HOLD_OFF);
	drop_rings(conn, fd >= 0 && (is_forked || !is_closing), complete_at);
	conn_unlock(conn);
	conn_list_remove(conn);
}

/*
 * Waits while the connection is leaving its rings, until both are empty, the peer has died, or the
 * @deadline. Returns false in the last two cases. It needs no lock. Without the process lock,
 * another thread may close the connection meanwhile, or take it over again.
 */
static bool await_empty_rings(struct tracked *conn, int fd, uint64_t deadline)
{
	for (;;) {
		bool is_empty = true, is_hopeless = false;

		conn_lock(conn);
		if (atomic_load(&conn->stage) == STAGE_LEAVING) {
			/*
			 * A peer that closes flushes first, so look at the rings after the socket.
			 */
			bool has_ended = socket_events(fd) & POLLRDHUP && !conn->direct->shut_read;
			bool flushed = direct_flush(conn, fd);

			is_empty = flushed && !has_bytes_to_read(conn);
			is_hopeless = has_ended && flushed;
		}
		conn_unlock(conn);
		if (is_empty || is_hopeless || clock_now() >= deadline)
			return is_empty;
		keeper_nap(NULL, 0);
	}
}

bool direct_await_flush(struct tracked *conn, int fd)
{
	const uint64_t limit = settings.takeover == TAKEOVER_AUTO ? SHUTDOWN_WAIT : LAST_WAIT;

	direct_leave(conn, fd, NO_REASON);
	if (!has_bytes_to_read(conn))
		return true;
	conn_unlock(conn);
	await_empty_rings(conn, fd, clock_now() + limit);
	conn_lock(conn);
	return is_at(conn, fd);
}

uint64_t direct_begin_hand_back(struct tracked *conn, int fd, enum reason reason)
{
	uint64_t deadline = 0;

	conn_lock(conn);
	if (has_rings(conn)) {
		direct_leave(conn, fd, reason);
		deadline = conn->direct->hand_back_by ?: clock_now() + LAST_WAIT;
		conn->direct->hand_back_by = deadline;
	}
	conn_unlock(conn);
	return deadline;
}

bool direct_await_hand_back(struct tracked *conn, int fd, enum reason reason)
{
	return await_empty_rings(conn, fd, direct_begin_hand_back(conn, fd, reason));
}

void direct_hand_back(struct tracked *conn, int fd, enum reason reason)
{
	assert_holds(RANK_PROCESS);
	if (!has_rings(conn))
		return;
	if (!direct_await_hand_back(conn, fd, reason) &&
	    !(has_bytes_to_read(conn) && direct_rescue(conn, fd))) {
		conn_lock(conn);
		direct_abort(conn, fd);
		conn_unlock(conn);
	}
	/* The next user gets the kernel's own error. */
	store_relaxed(&conn->direct->error, 0);
	direct_reap(conn);
}
