/* The life of a tracked connection, through the forks and the end of its process. */
#include <sys/single_threaded.h>
#include <unistd.h>

#include "shim/runtime/memory.h"
#include "shim/socket/direct/conn.h"
#include "shim/socket/wait/epoll.h"

static struct slab slab = { .size = sizeof(struct tracked) };
static struct slab direct_slab = { .size = sizeof(struct direct) };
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
	if (as_tracked(file)->direct)
		slab_return(&direct_slab, as_tracked(file)->direct);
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

bool conn_prepare_takeover(struct tracked *conn)
{
	assert_holds(RANK_PROCESS);
	if (!conn->direct && (conn->direct = slab_take(&direct_slab)))
		*conn->direct = (struct direct){ 0 };
	return conn->direct;
}

void conn_untrack(struct tracked *conn)
{
	assert_holds(RANK_PROCESS);
	table_replace(&conn->file, NULL);
}

static void apply_tls(struct tracked *conn, int fd)
{
	if (conn->wants_tls)
		options_flush(&(struct options){ .pending = 1u << OPT_TLS }, fd, true);
}

void conn_leave_to_kernel(struct tracked *conn, int fd)
{
	apply_tls(conn, fd);
	conn_untrack(conn);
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
		if (load_relaxed(&conn->stage) != STAGE_KERNEL)
			evidence_note_close(&conn->evidence,
					    has_rings(conn) ? conn->direct->gain
							    : (struct gain){ 0 },
					    clock_now());
		offer_withdraw(conn, false);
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

void tracked_prepare_escape(int fd, enum reason reason)
{
	struct file *file;

	if (fd_is_forgotten(fd))
		return;
	call_enter();
	file = file_get(fd, FILE_TRACKED);
	if (file) {
		direct_await_hand_back(as_tracked(file), fd, reason);
		file_put(file);
	}
	call_leave();
}

void tracked_escape(int fd, enum reason reason)
{
	struct custody_record *record;
	struct tracked *conn;

	if (!file_peek(fd, FILE_TRACKED) || fd_is_forgotten(fd))
		return;
	tracked_prepare_escape(fd, reason);
	process_lock();
	conn = as_tracked(file_get(fd, FILE_TRACKED));
	if (conn) {
		record = custody_record(&conn->custody);
		if (record)
			atomic_store(&record->has_escaped, true);
		offer_withdraw(conn, true);
		direct_hand_back(conn, fd, reason);
		if (!has_rings(conn) && custody_is_elsewhere(&conn->custody))
			custody_await(conn, fd);
		apply_tls(conn, fd);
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
	for (struct tracked *conn = keeper_first(); conn; conn = conn->next)
		direct_begin_hand_back(conn, load_relaxed(&conn->file.fd), reason);
	process_unlock();
	for_each_fd(fd, file, FILE_TRACKED)
		tracked_prepare_escape(fd, reason);
	process_lock();
	for_each_fd(fd, file, FILE_TRACKED)
		tracked_escape(fd, reason);
	process_unlock();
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
		may_be_read = ring_has_unread(conn->direct->rings);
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
