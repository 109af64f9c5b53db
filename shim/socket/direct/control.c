/* The calls on a tracked connection other than reads, writes and waits. */
#include <sys/ioctl.h>

#include "shim/runtime/probe.h"
#include "shim/socket/direct/conn.h"
#include "shim/socket/wait/epoll.h"

static long leave_locked(struct tracked *conn, long result)
{
	conn_unlock(conn);
	file_leave(&conn->file);
	return result;
}

void tracked_set_nonblocking(int fd, bool on)
{
	struct tracked *conn = conn_enter_locked(fd);

	if (!conn)
		return;
	store_relaxed(&conn->nonblocking, on);
	leave_locked(conn, 0);
}

static long shut_down(struct tracked *conn, int fd, int how)
{
	/* A grant may be on its way. */
	conn->is_shut_down = true;
	if (has_rings(conn)) {
		conn->direct->shut_read |= how != SHUT_WR;
		direct_leave(conn, fd, NO_REASON);
		/* The peer reads the rest of an unfinished flush from the ring, after the FIN. */
		if (how != SHUT_RD && !direct_flush(conn, fd))
			conn->direct->knows_written = conn->direct->is_flushing = false;
	}
	note_kernel_activity();
	return sys(SYS_shutdown, fd, how);
}

long tracked_shutdown(int fd, int how)
{
	struct tracked *conn = conn_enter_locked(fd);
	bool has_sent_fin = false;
	long result;

	if (!conn)
		return USE_KERNEL;
	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		return leave_locked(conn, -EINVAL);
	/* Linux resets a connection if bytes arrive once both directions are shut down. */
	if (has_rings(conn) && (how == SHUT_RDWR || conn->is_shut_down)) {
		conn->is_shut_down = true;
		/* The FIN wakes a peer that waits for us, which then flushes at once. */
		if (how == SHUT_RDWR && !conn->direct->shut_read && direct_has_bytes(conn))
			has_sent_fin = !shut_down(conn, fd, SHUT_WR);
		if (!direct_await_flush(conn, fd))
			return leave_locked(conn, has_sent_fin ? 0 : -EBADF);
	}
	result = shut_down(conn, fd, how);
	return leave_locked(conn, has_sent_fin ? 0 : result);
}

static bool is_nodelay(int level, int name)
{
	return level == IPPROTO_TCP && name == TCP_NODELAY;
}

static bool is_cork(int level, int name)
{
	return level == IPPROTO_TCP && name == TCP_CORK;
}

static int set_cork(struct tracked *conn, int fd, const void *value)
{
	int on;

	memcpy(&on, value, sizeof(on));
	conn->direct->wants_cork = on;
	if (on)
		return 0;
	/* This also pushes out what MSG_MORE has held back. */
	conn->direct->is_corked |= conn->direct->kernel_holds;
	direct_set_cork(conn, fd, false);
	return 0;
}

static bool is_tls(int level, int name, const void *value, socklen_t length)
{
	return level == IPPROTO_TCP && name == TCP_ULP && probe_can_read(value, length) &&
	       option_find(level, name, value, length) == OPT_TLS;
}

static long defer_tls(int fd)
{
	struct tracked *conn = conn_enter_locked(fd);
	int result;

	if (!conn)
		return USE_KERNEL;
	result = conn->wants_tls ? -EEXIST : option_try_tls();
	if (!result && !socket_is_established(fd))
		result = -ENOTCONN;
	conn->wants_tls |= !result;
	return leave_locked(conn, result);
}

/* The fast path's algorithms apply from the takeover on, and the kernel need not have them. */
static long set_congestion(int fd, const void *value, socklen_t length)
{
	const bool is_ours =
		probe_can_read(value, min_of(length, (socklen_t)CONGESTION_NAME_BYTES)) &&
		option_find(IPPROTO_TCP, TCP_CONGESTION, value, length) == OPT_CONGESTION;
	struct tracked *conn = conn_enter_locked(fd);
	long result;

	if (!conn)
		return USE_KERNEL;
	result = sys(SYS_setsockopt, fd, IPPROTO_TCP, TCP_CONGESTION, value, length);
	if (is_ours || !result)
		conn->congestion = is_ours ? congestion_named(value, length) : CONGESTION_DEFAULT;
	return leave_locked(conn, is_ours ? 0 : result);
}

long tracked_set_option(int fd, int level, int name, const void *value, socklen_t length)
{
	struct tracked *conn;
	long result;

	if (!file_peek(fd, FILE_TRACKED))
		return USE_KERNEL;
	if (level == IPPROTO_TCP && name == TCP_CONGESTION)
		return set_congestion(fd, value, length);
	if (is_tls(level, name, value, length))
		return defer_tls(fd);
	if (option_rules_out_rings(level, name))
		tracked_escape(fd, REASON_option);
	conn = conn_enter_locked(fd);
	if (!conn)
		return USE_KERNEL;
	if (is_cork(level, name) && is_direct(conn) && (int)length >= (int)sizeof(int) &&
	    probe_can_read(value, sizeof(int)))
		return leave_locked(conn, set_cork(conn, fd, value));
	result = sys(SYS_setsockopt, fd, level, name, value, length);
	if (result || !is_direct(conn))
		return leave_locked(conn, result);
	if (is_nodelay(level, name)) {
		conn->direct->wants_nodelay = socket_int_option(fd, level, name);
		sys(SYS_setsockopt, fd, level, name, &(int){ true }, sizeof(int));
	}
	if (level == SOL_SOCKET && (name == SO_SNDBUF || name == SO_SNDBUFFORCE))
		direct_read_options(conn, fd);
	return leave_locked(conn, 0);
}

long tracked_get_option(int fd, int level, int name, void *value, socklen_t *length)
{
	bool is_error = level == SOL_SOCKET && name == SO_ERROR;
	bool is_congestion = level == IPPROTO_TCP && name == TCP_CONGESTION;
	/* acceld changes these two on a socket that it is taking over. */
	bool is_timer = (level == SOL_SOCKET && name == SO_KEEPALIVE) ||
			(level == IPPROTO_TCP && name == TCP_USER_TIMEOUT);
	struct tracked *conn = NULL;
	long result;
	int ours;

	if (!file_peek(fd, FILE_TRACKED))
		return USE_KERNEL;
	if (is_error || is_congestion || is_timer || is_nodelay(level, name) ||
	    is_cork(level, name))
		conn = conn_enter_locked(fd);
	/* This option reads the stream. */
	if (level == IPPROTO_TCP && name == TCP_ZEROCOPY_RECEIVE)
		tracked_escape(fd, REASON_call);
	if (level == SOL_TLS || (level == IPPROTO_TCP && name == TCP_ULP))
		tracked_escape(fd, REASON_option);
	if (!conn)
		return USE_KERNEL;
	if (is_error && has_rings(conn)) {
		direct_serve(conn, fd);
		/*
		 * The peer may have died with our bytes unread, of which the kernel knows nothing.
		 */
		if (ring_has_unsent(conn->direct->rings))
			direct_ask_kernel(conn, fd, clock_now());
	}
	result = sys(SYS_getsockopt, fd, level, name, value, length);
	if (!result && is_congestion && conn->congestion)
		memcpy(value, congestion_name(conn->congestion), *length);
	if (result || is_congestion || is_timer || !has_rings(conn))
		return leave_locked(conn, result);
	ours = is_error		      ? atomic_exchange(&conn->direct->error, 0)
	       : is_cork(level, name) ? conn->direct->wants_cork
				      : conn->direct->wants_nodelay;
	if (is_error ? ours : is_direct(conn))
		memcpy(value, &ours, min_of(*length, (socklen_t)sizeof(ours)));
	return leave_locked(conn, 0);
}

/* The ring's unread bytes that lie behind the @in_kernel bytes of the kernel's socket. */
static uint32_t bytes_in_ring(struct tracked *conn, uint32_t in_kernel)
{
	struct ring_span span;

	/* Of a flush in progress, this counts the part that has not arrived. */
	ring_peek(conn->direct->rings, load_relaxed(&conn->kernel_read) + in_kernel, true, &span);
	return span.length;
}

long tracked_count_unread(int fd, int *count)
{
	struct tracked *conn = conn_enter_locked(fd);
	long result;

	if (!conn)
		return USE_KERNEL;
	result = sys(SYS_ioctl, fd, FIONREAD, count);
	if (!result && has_rings(conn) && conn->direct->knows_read) {
		uint32_t in_ring = bytes_in_ring(conn, (uint32_t)*count);

		/* The peer may have flushed between the two looks. */
		if (!in_ring && direct_has_kernel_news(conn))
			sys(SYS_ioctl, fd, FIONREAD, count);
		*count += (int)in_ring;
	}
	return leave_locked(conn, result);
}
