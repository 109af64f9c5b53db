/* The life of a tracked connection, and the calls on it other than reads, writes and waits. */
#include <sys/ioctl.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include "shim/runtime/memory.h"
#include "shim/runtime/probe.h"
#include "shim/socket/direct/conn.h"
#include "shim/socket/wait/epoll.h"

static struct slab slab = { .size = sizeof(struct tracked) };
/* The process does I/O that no hook sees, so no connection is tracked. Under the process lock. */
static bool is_forbidden;

void conn_list_add(struct tracked **list, struct tracked *conn)
{
	assert_holds(RANK_PROCESS);
	atomic_fetch_add(&conn->file.refs, 1);
	conn->next = *list;
	conn->link = list;
	if (conn->next)
		conn->next->link = &conn->next;
	*list = conn;
}

void conn_list_remove(struct tracked *conn)
{
	assert_holds(RANK_PROCESS);
	*conn->link = conn->next;
	if (conn->next)
		conn->next->link = conn->link;
	file_put(&conn->file);
}

static void release(struct file *file)
{
	process_lock();
	custody_drop(&as_tracked(file)->custody);
	slab_return(&slab, file);
	process_unlock();
}

static struct tracked *create(int fd, bool nonblocking, bool is_counted)
{
	/* The standard streams are used by stdio, past the hooks. */
	struct tracked *conn =
		!is_forbidden && fd > STDERR_FILENO && fd < MAX_FDS ? slab_take(&slab) : NULL;

	if (!conn)
		return NULL;
	memset(&conn->lock, 0, sizeof(*conn) - offsetof(struct tracked, lock));
	store_relaxed(&conn->nonblocking, nonblocking);
	conn->counts_as_kernels = is_counted;
	table_add(fd, &conn->file, FILE_TRACKED, release);
	return conn;
}

void conn_untrack(struct tracked *conn)
{
	assert_holds(RANK_PROCESS);
	table_replace(&conn->file, NULL);
}

void tracked_opened(int fd)
{
	struct file *file =
		settings.takeover == TAKEOVER_AUTO ? NULL : file_enter(fd, FILE_TRACKED);

	if (!file)
		return;
	offer_consider(as_tracked(file), fd, true);
	file_leave(file);
}

void tracked_accepted(int fd, int flags, bool is_counted)
{
	process_lock();
	create(fd, flags & SOCK_NONBLOCK, is_counted);
	process_unlock();
	tracked_opened(fd);
}

void tracked_connecting(struct sock *sock)
{
	/* A socket that has been forked or passed on has holders that are not known. */
	bool is_ours = sock->kernel_reason == NO_REASON || sock->kernel_reason == REASON_option;
	struct tracked *conn =
		is_ours ? create(load_relaxed(&sock->file.fd), sock->nonblocking, true) : NULL;

	assert_holds(RANK_PROCESS);
	table_replace(&sock->file, conn ? &conn->file : NULL);
	if (conn)
		registrations_list(sock, entry_inherit, conn);
}

void tracked_await_custody(int fd)
{
	struct file *file;

	call_enter();
	file = file_get(fd, FILE_TRACKED);
	if (file && !has_rings(as_tracked(file)) &&
	    custody_is_elsewhere(&as_tracked(file)->custody))
		custody_await(as_tracked(file), fd);
	if (file)
		file_put(file);
	call_leave();
}

void tracked_before_close(int fd)
{
	struct tracked *conn;

	if (!file_peek(fd, FILE_TRACKED))
		return;
	process_lock();
	conn = as_tracked(file_get(fd, FILE_TRACKED));
	if (conn && conn->file.fd_count == 1 && !in_vfork_child()) {
		offer_withdraw(conn);
		direct_give_up(conn, fd, NO_REASON, true);
		/* At once, so that no other thread takes the connection over again. */
		conn_untrack(conn);
	} else if (conn && conn->entry.list && conn->entry.fd == fd && !in_vfork_child()) {
		/* Its epoll entry stays, under a number by which it can no longer be changed. */
		tracked_escape(fd, REASON_call);
	}
	if (conn)
		file_put(&conn->file);
	process_unlock();
}

void tracked_escape(int fd, enum reason reason)
{
	struct custody_record *record;
	struct tracked *conn;

	if (!file_peek(fd, FILE_TRACKED) || fd_is_forgotten(fd))
		return;
	process_lock();
	conn = as_tracked(file_get(fd, FILE_TRACKED));
	if (conn) {
		record = custody_record(&conn->custody);
		if (record)
			atomic_store(&record->has_escaped, true);
		offer_withdraw(conn);
		direct_hand_back(conn, fd, reason);
		if (!has_rings(conn) && custody_is_elsewhere(&conn->custody))
			custody_await(conn, fd);
		/* A vfork child leaves the table alone. Its parent's keeper unmaps the rings. */
		if (in_vfork_child())
			store_relaxed(&conn->evidence.not_before, NEVER);
		else
			conn_untrack(conn);
		file_put(&conn->file);
	}
	process_unlock();
}

void tracked_escape_all(enum reason reason, bool for_good)
{
	process_lock();
	is_forbidden |= for_good;
	/* Ask all peers for their flushes first, so that the waits overlap. */
	for (struct tracked *conn = keeper_first(); conn; conn = conn->next) {
		conn_lock(conn);
		direct_leave(conn, load_relaxed(&conn->file.fd), reason);
		conn_unlock(conn);
	}
	for_each_fd(fd, file, FILE_TRACKED)
		tracked_escape(fd, reason);
	process_unlock();
}

/* Begins a call on @fd, if that is tracked. It returns with the lock, and with custody. */
static struct tracked *enter_locked(int fd)
{
	struct tracked *conn = as_tracked(file_enter(fd, FILE_TRACKED));

	if (!conn)
		return NULL;
	if (!has_rings(conn) && custody_is_elsewhere(&conn->custody))
		custody_await(conn, fd);
	conn_lock(conn);
	return conn;
}

static long leave_locked(struct tracked *conn, long result)
{
	conn_unlock(conn);
	file_leave(&conn->file);
	return result;
}

void tracked_set_nonblocking(int fd, bool on)
{
	struct tracked *conn = enter_locked(fd);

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
		conn->direct.shut_read |= how != SHUT_WR;
		direct_leave(conn, fd, NO_REASON);
		/* The peer reads the rest of an unfinished flush from the ring, after the FIN. */
		if (how != SHUT_RD && !direct_flush(conn, fd))
			conn->direct.knows_written = conn->direct.is_flushing = false;
	}
	note_kernel_activity();
	return sys(SYS_shutdown, fd, how);
}

long tracked_shutdown(int fd, int how)
{
	struct tracked *conn = enter_locked(fd);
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
		if (how == SHUT_RDWR && !conn->direct.shut_read && direct_has_bytes(conn))
			has_sent_fin = !shut_down(conn, fd, SHUT_WR);
		direct_await_flush(conn, fd);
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
	conn->direct.wants_cork = on;
	if (on)
		return 0;
	/* This also pushes out what MSG_MORE has held back. */
	conn->direct.is_corked |= conn->direct.kernel_holds;
	direct_set_cork(conn, fd, false);
	return 0;
}

long tracked_set_option(int fd, int level, int name, const void *value, socklen_t length)
{
	struct tracked *conn;
	long result;

	if (!file_peek(fd, FILE_TRACKED))
		return USE_KERNEL;
	if (option_rules_out_rings(level, name))
		tracked_escape(fd, REASON_option);
	conn = enter_locked(fd);
	if (!conn)
		return USE_KERNEL;
	if (is_cork(level, name) && is_direct(conn) && (int)length >= (int)sizeof(int) &&
	    probe_can_read(value, sizeof(int)))
		return leave_locked(conn, set_cork(conn, fd, value));
	result = sys(SYS_setsockopt, fd, level, name, value, length);
	if (result || !is_direct(conn))
		return leave_locked(conn, result);
	if (is_nodelay(level, name)) {
		conn->direct.wants_nodelay = socket_int_option(fd, level, name);
		sys(SYS_setsockopt, fd, level, name, &(int){ true }, sizeof(int));
	}
	if (level == SOL_SOCKET && (name == SO_SNDBUF || name == SO_SNDBUFFORCE))
		direct_read_options(conn, fd);
	return leave_locked(conn, 0);
}

long tracked_get_option(int fd, int level, int name, void *value, socklen_t *length)
{
	bool is_error = level == SOL_SOCKET && name == SO_ERROR;
	struct tracked *conn = is_error || is_nodelay(level, name) || is_cork(level, name)
				       ? enter_locked(fd)
				       : NULL;
	long result;
	int ours;

	/* This option reads the stream. */
	if (level == IPPROTO_TCP && name == TCP_ZEROCOPY_RECEIVE)
		tracked_escape(fd, REASON_call);
	if (!conn)
		return USE_KERNEL;
	if (is_error && has_rings(conn)) {
		direct_serve(conn, fd);
		/* The peer may have died with our bytes unread, of which the kernel knows nothing.
		 */
		if (ring_has_unsent(conn->direct.rings))
			direct_ask_kernel(conn, fd, clock_now());
	}
	result = sys(SYS_getsockopt, fd, level, name, value, length);
	if (result || !has_rings(conn))
		return leave_locked(conn, result);
	ours = is_error		      ? atomic_exchange(&conn->direct.error, 0)
	       : is_cork(level, name) ? conn->direct.wants_cork
				      : conn->direct.wants_nodelay;
	if (is_error ? ours : is_direct(conn))
		memcpy(value, &ours, min_of(*length, (socklen_t)sizeof(ours)));
	return leave_locked(conn, 0);
}

/* The ring's unread bytes that lie behind the @in_kernel bytes of the kernel's socket. */
static uint32_t bytes_in_ring(struct tracked *conn, uint32_t in_kernel)
{
	struct ring_span span;

	/* Of a flush in progress, this counts the part that has not arrived. */
	ring_peek(conn->direct.rings, load_relaxed(&conn->kernel_read) + in_kernel, true, &span);
	return span.length;
}

long tracked_count_unread(int fd, int *count)
{
	struct tracked *conn = enter_locked(fd);
	long result;

	if (!conn)
		return USE_KERNEL;
	result = sys(SYS_ioctl, fd, FIONREAD, count);
	if (!result && has_rings(conn) && conn->direct.knows_read) {
		uint32_t in_ring = bytes_in_ring(conn, (uint32_t)*count);

		/* The peer may have flushed between the two looks. */
		if (!in_ring && direct_has_kernel_news(conn))
			sys(SYS_ioctl, fd, FIONREAD, count);
		*count += (int)in_ring;
	}
	return leave_locked(conn, result);
}

void tracked_before_fork(void)
{
	direct_rescue_before_fork();
	custody_share_all();
	for_each_fd(fd, file, FILE_EPOLL)
		poll_list_before_fork(&as_set(file)->poll_list);
}

void tracked_after_fork_in_child(void)
{
	keeper_after_fork_in_child();
	offers_after_fork_in_child();
	calls_after_fork_in_child();
	store_relaxed(&direct_count, 0);
	for_each_fd(fd, file, FILE_EPOLL)
		poll_list_after_fork_in_child(&as_set(file)->poll_list);
	for_each_fd(fd, file, FILE_TRACKED) {
		struct tracked *conn = as_tracked(file);

		store_relaxed(&conn->lock.state, MUTEX_FREE);
		store_relaxed(&conn->stage, STAGE_KERNEL);
		store_relaxed(&conn->entry.is_listed, false);
		conn->offer_is_unanswered = false;
		conn->pollers = 0;
		conn->counts_as_kernels = false;
	}
}

void tracked_before_end(bool is_exit)
{
	/* A crash handler may call _exit() while this thread holds a lock. */
	if (!load_relaxed(&direct_count) || self.depth || in_vfork_child())
		return;
	process_lock();
	for (struct tracked *conn = keeper_first(), *next; conn; conn = next) {
		int fd = load_relaxed(&conn->file.fd);
		bool may_be_read;

		next = conn->next;
		conn_lock(conn);
		direct_leave(conn, fd, is_exit ? NO_REASON : REASON_exec);
		may_be_read = ring_has_unread(conn->direct.rings);
		conn_unlock(conn);
		/*
		 * Other threads may read until the very end, and an exec may fail. So unread bytes
		 * stay mapped, unless another holder needs to be told of them.
		 */
		if (custody_record(&conn->custody) || !may_be_read ||
		    (is_exit && __libc_single_threaded))
			direct_give_up(conn, fd, NO_REASON, is_exit);
	}
	process_unlock();
}
