/*
 * Keeps forked relatives from each other's traffic. They share an arena, and whoever maps that can
 * read every connection in it. So a process *separates*, which means that it gives up a shared
 * arena and every way back to it, at two moments:
 *
 *  - when it gives up privileges;
 *  - when it no longer holds anything in that arena.
 *
 * Its connections go to the kernel. Its listeners and epoll sets move to a new arena of its own.
 */
#include <sys/single_threaded.h>

#include "shim/daemon/mapping.h"
#include "shim/daemon/pin.h"
#include "shim/elide/elide.h"
#include "shim/persist/chunks.h"
#include "shim/persist/persist.h"
#include "shim/persist/store.h"
#include "shim/process/internal.h"
#include "shim/runtime/report.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_set.h"

/* libc's own flag stays cleared in the child of a process that has had threads. */
static _Atomic bool has_forked_alone;

void separation_note_thread(void)
{
	store_relaxed(&has_forked_alone, false);
}

static bool has_one_thread(void)
{
	return __libc_single_threaded || load_relaxed(&has_forked_alone);
}

/*
 * Unmaps the write log's pool files that are no longer this process's. Their owners go on receiving
 * into them.
 */
static void drop_pool_files(void)
{
	if (!store_has_leftovers())
		return;
	/* Lazy pages may rest on those files. */
	elide_pause();
	store_unmap_leftovers();
	elide_resume();
}

/* The process has one thread, no borrowed chunk, and no socket or epoll set in the arena. */
static void forget_arena(void)
{
	session_detach();
	ready_sets_inherit();
	pin_after_fork_in_child();
	chunks_forget();
}

static void hand_back_connections(void)
{
	for_each_fd(fd, file, FILE_CONNECTION) {
		struct sock *sock = as_sock(file_get(fd, FILE_CONNECTION));

		sock_escape(sock, fd, REASON_confined);
		/*
		 * If that has failed, the process loses the connection rather than keep the arena.
		 */
		table_replace(file, NULL);
		file_put(file);
	}
}

static bool holds_listener(void)
{
	for_each_fd(fd, file, FILE_LISTENER)
		return true;
	return false;
}

static void separate(void)
{
	struct own_fd former = { .movable = true };

	log_at(LOG_INFO, "leaving the arena that this process shares with its relatives");
	elide_return_chunks();
	session_attach();
	hand_back_connections();
	if (session.is_confined || holds_listener())
		session_ask_for_entry();
	/*
	 * The old control connection keeps the listeners open in acceld until the new arena has
	 * them. Without both, clients in accel would wait for a process that cannot accept them.
	 */
	if (holds_listener() &&
	    (own_fd(&session.entry) < 0 || !own_copy(&former, own_fd(&session.control)))) {
		for_each_fd(fd, file, FILE_LISTENER)
			fd_escape(fd, REASON_confined);
	}
	epoll_mark_shared_sets();
	listeners_make_fresh();
	epoll_demote_all();
	forget_arena();
	if (own_fd(&former) >= 0)
		listeners_reopen(own_fd(&former));
	own_close(&former);
}

/*
 * Other threads may be anywhere in the arena, and there is no way to move them to another. So the
 * process leaves all its sockets to the kernel, if any relative is left to be kept from.
 */
static void separate_with_threads(void)
{
	process_lock();
	session_attach();
	session_reap();
	process_unlock();
	if (session_is_alone())
		return;
	elide_forbid(REFUSED_confined);
	pin_lift();
	disable_shim(REASON_confined);
}

void separate_for_confinement(void)
{
	if (!table_owner || in_vfork_child())
		return;
	process_lock();
	drop_pool_files();
	if (load_relaxed(&session.was_shared) && has_one_thread()) {
		separate();
		/* A later acceld lets a confined process in only if it can show an arena. */
		session_attach();
	}
	process_unlock();
	if (load_relaxed(&session.was_shared))
		separate_with_threads();
}

/* An epoll set that a relative shares counts, since it may report that relative's sockets. */
static bool holds_something(void)
{
	for_each_fd(fd, file, FILE_ACCELERATED | FILE_EPOLL) {
		if (load_relaxed(&file->kind) != FILE_EPOLL ||
		    (load_relaxed(&as_set(file)->ready_set) &&
		     ready_set_is_shared(load_relaxed(&as_set(file)->ready_set))))
			return true;
	}
	return false;
}

void process_after_close(void)
{
	int saved = errno;
	struct paused paused;

	if (likely(!load_relaxed(&session.was_shared)) || !has_one_thread() || self.depth ||
	    holds_something() || load_relaxed(&shim_is_disabled) || in_vfork_child())
		return;
	/* Write log: its records may refer to chunks of the arena. */
	paused = (struct paused){ .log_withdrawn = persist_withdraw() };
	process_lock();
	drop_pool_files();
	separate();
	process_unlock();
	process_resume(paused);
	errno = saved;
}

void separate_after_fork(bool holds_nothing)
{
	assert_holds(RANK_PROCESS);
	store_relaxed(&has_forked_alone, true);
	if (!holds_nothing)
		return;
	drop_pool_files();
	forget_arena();
}
