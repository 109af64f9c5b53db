#include "shim/files/descriptors.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "shim/persist/persist.h"
#include "shim/process/process.h"
#include "shim/socket/sock.h"

long fd_close_range(unsigned first, unsigned last, int flags)
{
	long result = 0;

	if (first > last || flags & ~CLOSE_RANGE_UNSHARE)
		return unchecked_sys(SYS_close_range, first, last, flags);
	process_lock();
	for (unsigned fd = first; fd <= last && fd < (unsigned)load_relaxed(&table_end); fd++) {
		if (!file_peek((int)fd, FILE_OWN)) {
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

/* The process lock is held. Returns a file to put once it is released, or NULL. */
static struct file *record_copy(int fd, int copy)
{
	struct file *displaced;

	if (in_vfork_child()) {
		if (copy != fd)
			fd_forget(copy);
		return NULL;
	}
	displaced = table_set(copy, file_peek(fd, FILE_SOCKET | FILE_EPOLL | FILE_COVERED));
	if (copy <= STDERR_FILENO || copy >= MAX_FDS)
		fd_escape(fd, copy < MAX_FDS ? REASON_standard_stream : REASON_resources);
	return displaced;
}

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

/* The table cannot follow a copy that a vfork child makes, which can only be meant for exec. */
static void begin_copy(int fd)
{
	process_lock();
	if (file_peek(fd, FILE_SOCKET | FILE_COVERED) && in_vfork_child())
		fd_escape(fd, REASON_exec);
}

long fd_copy(long number, int fd, long a, long b)
{
	begin_copy(fd);
	return finish_copy(fd, file_peek(fd, FILE_OWN) ? -EBADF : sys(number, fd, a, b));
}

static void finish_moves(void)
{
	own_finish_moves();
}

void fd_heed_limit(void)
{
	if (!session.arena || load_relaxed(&shim_is_disabled))
		return;
	process_lock();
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
	crowded = own_crowd_out(fd);
	process_unlock();
	return (crowded && process_give_up_descriptors()) || moved;
}

static bool step_aside(int fd)
{
	bool moved;

	persist_hold_descriptors();
	moved = own_begin_move(fd);
	if (moved)
		finish_moves();
	persist_release_descriptors();
	return moved;
}

static bool clear_the_way(int target)
{
	if (!file_peek(target, FILE_OWN))
		return true;
	if (!in_vfork_child())
		return step_aside(target);
	/* Moving it would mislead the parent. So the child does now all that it needs it for. */
	process_cut_off_vfork_child();
	return true;
}

long fd_copy_to(int fd, int target, int flags)
{
	long result;

	begin_copy(fd);
	if (file_peek(fd, FILE_OWN) || sys(SYS_fcntl, fd, F_GETFD) < 0)
		result = -EBADF;
	else if (fd == target)
		result = fd;
	else
		result = clear_the_way(target) ? sys(SYS_dup3, fd, target, flags) : -EMFILE;
	return finish_copy(fd, result);
}

bool fd_is_stored(int fd)
{
	struct statfs system = { 0 };

	return !sys(SYS_fstatfs, fd, &system) &&
	       (system.f_blocks || system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}
