/*
 * The poll events of a direct connection: those of its kernel socket, and the ring's unread bytes.
 */
#include "shim/socket/direct/conn.h"

/* How long a read waits for a thread in poll() to wake. It does so once in a takeover at most. */
#define POLLER_WAIT (20 * MILLISECOND)

static _Thread_local struct crowding polling;

bool direct_has_bytes(struct tracked *conn)
{
	struct direct *direct = conn->direct;

	return ring_has_next_bytes(direct->rings, load_relaxed(&conn->kernel_read)) &&
	       direct->knows_read &&
	       !(load_relaxed(&direct->flush_is_stuck) && ring_is_being_flushed(direct->rings));
}

bool direct_has_kernel_news(struct tracked *conn)
{
	struct direct_side *theirs = ring_theirs(conn->direct->rings);
	const uint32_t telling = DIRECT_COUNTS | DIRECT_LEAVING | DIRECT_REVOKED;

	return (load_acquire(&theirs->flags) & telling) != DIRECT_COUNTS ||
	       load_acquire(&theirs->kernel_bytes) != load_relaxed(&conn->kernel_read) ||
	       !is_direct(conn) || ring_is_being_flushed(conn->direct->rings);
}

void direct_note_kernel(struct tracked *conn, uint32_t asked, uint32_t events, uint64_t now)
{
	if (asked & WRITABLE)
		store_relaxed(&conn->direct->writable, events & WRITABLE);
	if (events & ~WRITABLE)
		store_relaxed(&conn->direct->kernel_quiet_at, 0);
	else if (asked & READABLE)
		store_relaxed(&conn->direct->kernel_quiet_at, now);
}

uint32_t direct_ask_kernel(struct tracked *conn, int fd, uint64_t now)
{
	uint32_t events = socket_events(fd);

	if (events & (POLLRDHUP | POLLERR) && is_direct(conn)) {
		direct_leave(conn, fd, NO_REASON);
		events = socket_events(fd);
	}
	direct_note_kernel(conn, READABLE | WRITABLE, events, now);
	return events;
}

bool direct_must_wake_poller(struct tracked *conn, int fd, uint64_t now)
{
	struct direct *direct = conn->direct;

	direct->read_in_poll_at = direct->read_in_poll_at ?: now;
	if (!direct->has_named_poll)
		return false;
	/* A write that ends after this does not count as a wake-up (peer_note_woken()). */
	ring_end_lease(direct->rings);
	direct->has_named_poll = now < direct->read_in_poll_at + POLLER_WAIT && socket_unread(fd);
	return direct->has_named_poll;
}

bool tracked_is_polled(int fd)
{
	struct tracked *conn = as_tracked(file_peek(fd, FILE_TRACKED | FILE_CONNECTION));

	/*
	 * We take no reference. If another thread closes it, we may mark the next user of its
	 * memory.
	 */
	if (!conn || load_relaxed(&conn->file.kind) != FILE_TRACKED)
		return conn;
	if (conn->peer != PEER_LOCAL)
		pollers_mark(conn);
	if (unlikely(atomic_load(&conn->stage) == STAGE_MOVING)) {
		takeover_await();
		return true;
	}
	if (!load_relaxed(&conn->was_polled))
		store_relaxed(&conn->was_polled, true);
	if (unlikely(load_relaxed(&conn->custody.record)) && !has_rings(conn))
		tracked_await_custody(fd);
	return has_rings(conn) || file_peek(fd, FILE_TRACKED) != &conn->file;
}

bool polled_begin(struct polled_direct *polled, int fd)
{
	const bool is_ours = tracked_is_polled(fd);
	struct tracked *conn = is_ours ? as_tracked(file_get(fd, FILE_TRACKED)) : NULL;

	if (unlikely(conn && !has_rings(conn))) {
		file_put(&conn->file);
		conn = NULL;
	}
	*polled = (struct polled_direct){ conn, .must_retry = is_ours && !conn };
	return polled->conn;
}

bool polled_look(struct polled_direct *polled, int fd, uint32_t interest, uint64_t now)
{
	struct tracked *conn = polled->conn;
	struct direct *direct = conn->direct;
	bool is_complete = false;

	polled->events = 0;
	conn_lock(conn);
	if (has_rings(conn)) {
		direct_serve(conn, fd);
		if (interest & READABLE) {
			direct->met_by_poll = true;
			direct->lease_time = crowding_lease_time(&polling);
			lease_renew(conn, now);
		}
		polled->events = (direct_has_bytes(conn) ? READABLE : 0) |
				 (load_relaxed(&direct->error) ? POLLERR : 0);
		is_complete = now - load_relaxed(&direct->kernel_quiet_at) < KERNEL_INTERVAL &&
			      !direct_has_kernel_news(conn) &&
			      (!(interest & WRITABLE) || load_relaxed(&direct->writable));
	}
	conn_unlock(conn);
	polled->events = (polled->events | (is_complete ? WRITABLE : 0)) & (interest | POLLERR);
	return is_complete;
}

uint32_t polled_merge(struct polled_direct *polled, int fd, uint32_t interest, uint32_t kernels,
		      uint64_t now)
{
	struct tracked *conn = polled->conn;

	conn_lock(conn);
	if (has_rings(conn)) {
		direct_note_kernel(conn, interest, kernels, now);
		/*
		 * If the peer has died with our bytes unread, their flush turns its FIN into a
		 * reset. That flush may have come after the kernel's answer.
		 */
		if (kernels & ~WRITABLE &&
		    (ring_has_unsent(conn->direct->rings) || load_relaxed(&conn->direct->error)))
			kernels = direct_ask_kernel(conn, fd, now) & (interest | ALWAYS_REPORTED);
	}
	conn_unlock(conn);
	return kernels | (polled->events & ~WRITABLE);
}

void polled_note_result(int events, uint32_t connections, uint64_t now)
{
	crowding_note(&polling, (uint32_t)events, connections, now);
}

uint32_t polled_sleep_name(void)
{
	return load_relaxed(&polling.is_crowded) ? sleep_name() : 0;
}

bool polled_before_sleep(struct polled_direct *polled, uint32_t interest, uint32_t name)
{
	struct tracked *conn = polled->conn;
	bool may_sleep = true;

	if (!(interest & READABLE))
		return true;
	conn_lock(conn);
	polled->sleeps = true;
	conn->pollers++;
	if (has_rings(conn)) {
		/* Another sleeper relies on the kernel's socket for every byte. */
		if (!name || conn->pollers > 1 || conn->entry.list ||
		    conn->direct->read_in_poll_at || !ring_name_sleep(conn->direct->rings, name))
			ring_end_lease(conn->direct->rings);
		else
			conn->direct->has_named_poll = true;
		may_sleep = !direct_has_bytes(conn);
	}
	conn_unlock(conn);
	return may_sleep;
}

void polled_end(struct polled_direct *polled)
{
	struct tracked *conn = polled->conn;

	if (!conn)
		return;
	if (polled->sleeps) {
		conn_lock(conn);
		if (!--conn->pollers && has_rings(conn))
			conn->direct->has_named_poll = false;
		if (has_rings(conn) &&
		    sleep_in_lease(load_relaxed(&ring_ours(conn->direct->rings)->polls_until)))
			lease_renew(conn, clock_now());
		conn_unlock(conn);
	}
	file_put(&conn->file);
}
