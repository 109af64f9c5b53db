#include "shim/process/descriptors.h"

#include <fcntl.h>
#include <unistd.h>

#include "shim/files/held.h"
#include "shim/persist/persist.h"
#include "shim/process/internal.h"
#include "shim/runtime/probe.h"
#include "shim/socket/direct/tracked.h"
#include "shim/socket/sock.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/idle.h"

void fd_before_close(int fd)
{
	const uint32_t kinds = FILE_EPOLL | FILE_ACCELERATED | FILE_HELD;
	struct file *file = file_peek(fd, kinds);
	uint32_t kind;

	tracked_before_close(fd);
	if (file && load_relaxed(&file->kind) == FILE_EPOLL && file->fd_count == 1 &&
	    !in_vfork_child()) {
		call_enter();
		poll_list_close(&as_set(file)->poll_list);
		call_leave();
	}
	if (likely(!file || atomic_load(&file->refs) <= 1) || in_vfork_child())
		return;
	process_lock();
	file = file_peek(fd, kinds);
	kind = file ? load_relaxed(&file->kind) : 0;
	/* A hand-back may yet rebuild the connection in its placeholder socket. */
	if (kind == FILE_CONNECTION && file->fd_count == 1)
		sock_keep(as_sock(file), fd);
	else if (file && file->fd_count == 1)
		file_keep_open(file, fd);
	/* Threads that sleep on the old number must wake, and go on with the copy. */
	if (kind != FILE_CONNECTION) {
		fd_forget(fd);
		idle_evict();
	}
	if (kind == FILE_HELD)
		held_await_unpinned(file);
	process_unlock();
}

long fd_close_range(unsigned first, unsigned last, int flags)
{
	long result = 0;

	if (first > last || flags & ~CLOSE_RANGE_UNSHARE)
		return unchecked_sys(SYS_close_range, first, last, flags);
	process_lock();
	for (unsigned fd = first; fd <= last && fd < (unsigned)load_relaxed(&table_end); fd++) {
		if (!file_peek((int)fd, FILE_OWN)) {
			fd_before_close((int)fd);
			fd_forget((int)fd);
			continue;
		}
		if (fd > first)
			result = unchecked_sys(SYS_close_range, first, fd - 1, flags) ?: result;
		first = fd + 1;
	}
	if (first <= last)
		result = unchecked_sys(SYS_close_range, first, last, flags) ?: result;
	process_unlock();
	return result;
}

/* Returns the file that @copy stood for, to put after unlocking, or NULL. */
static struct file *record_copy(int fd, int copy)
{
	struct file *displaced;

	assert_holds(RANK_PROCESS);
	if (in_vfork_child()) {
		if (copy != fd)
			fd_forget(copy);
		return NULL;
	}
	displaced = table_set(copy, file_peek(fd, FILE_COPYABLE));
	if (copy <= STDERR_FILENO || copy >= MAX_FDS)
		fd_escape(fd, copy < MAX_FDS ? REASON_standard_stream : REASON_resources);
	return displaced;
}

/* Releases the lock that begin_copy() took. @copy is the new descriptor or a negative errno. */
static long finish_copy(int fd, long copy)
{
	struct file *displaced = copy >= 0 ? record_copy(fd, (int)copy) : NULL;

	call_enter();
	process_unlock();
	if (displaced)
		file_put(displaced);
	call_leave();
	return copy;
}

/*
 * Takes the process lock. The table cannot record a copy that a vfork child makes. Such a copy can
 * only be meant for exec, so the file goes to the kernel at once.
 */
static void begin_copy(int fd)
{
	process_lock();
	if (file_peek(fd, FILE_COPYABLE) && in_vfork_child())
		fd_escape(fd, REASON_exec);
}

long fd_copy(long number, int fd, long a, long b)
{
	begin_copy(fd);
	return finish_copy(fd, file_peek(fd, FILE_OWN) ? -EBADF : sys(number, fd, a, b));
}

/* Gets sleeping threads off the old numbers of descriptors that have moved, and closes those. */
static void finish_moves(void)
{
	held_follow_moves();
	epoll_follow_doorbells();
	idle_evict();
	own_finish_moves();
}

bool fd_before_limit(pid_t pid, const struct rlimit *limit)
{
	rlim_t hard;

	if (load_relaxed(&shim_is_disabled) || in_vfork_child() || (pid && pid != table_owner))
		return false;
	hard = limit && probe_can_read(limit, sizeof(*limit)) ? limit->rlim_max : RLIM_INFINITY;
	process_lock();
	/*
	 * Hand back now each connection whose number will lie beyond the hard limit, since no new
	 * socket could be put there later. Sandboxes often lower the limit to forbid new
	 * descriptors, just before they install a seccomp filter.
	 */
	for_each_fd(fd, file, limit ? FILE_CONNECTION : 0) {
		if ((rlim_t)fd >= hard)
			fd_escape(fd, REASON_resources);
	}
	return true;
}

void fd_after_limit(void)
{
	if (!load_relaxed(&shim_is_disabled))
		own_heed_limit();
	if (session.arena && !load_relaxed(&shim_is_disabled))
		session_keep_reserve();
	process_unlock();
}

bool fd_make_room(int fd)
{
	bool moved, crowded;

	if (in_vfork_child())
		return false;
	process_lock();
	moved = own_begin_retreat(fd);
	if (moved)
		finish_moves();
	crowded = own_would_crowd_out(fd);
	process_unlock();
	return (crowded && give_up_descriptors()) || moved;
}

static bool move_own_fd(int fd)
{
	bool moved;

	persist_hold_descriptors();
	moved = own_begin_move(fd);
	if (moved)
		finish_moves();
	persist_release_descriptors();
	return moved;
}

/* Makes @target ready to be overwritten. Returns false if the shim cannot give that number up. */
static bool vacate(int target)
{
	fd_before_close(target);
	if (!file_peek(target, FILE_OWN))
		return true;
	if (!in_vfork_child())
		return move_own_fd(target);
	/* The table is the parent's, so a vfork child cannot record a move. It does without. */
	cut_off_vfork_child();
	return true;
}

/*
 * Whether @target has a table entry, but lies at or above the soft limit. The kernel then refuses
 * to overwrite it, which must be known before vacate() drops the entry.
 */
static bool is_entry_beyond_limit(int target)
{
	struct rlimit limit = { 0 };

	return file_peek(target, ~0u) && !sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit) &&
	       (rlim_t)target >= limit.rlim_cur;
}

long fd_copy_to(int fd, int target, int flags)
{
	long result;

	if (target >= 0 && target <= STDERR_FILENO)
		tracked_prepare_escape(fd, REASON_standard_stream);
	begin_copy(fd);
	if (file_peek(fd, FILE_OWN) || sys(SYS_fcntl, fd, F_GETFD) < 0 ||
	    (fd != target && is_entry_beyond_limit(target)))
		result = -EBADF;
	else if (fd == target)
		result = fd;
	else
		result = vacate(target) ? sys(SYS_dup3, fd, target, flags) : -EMFILE;
	result = finish_copy(fd, result);
	process_after_close();
	return result;
}
