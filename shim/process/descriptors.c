#include "shim/process/descriptors.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "shim/persist/persist.h"
#include "shim/process/process.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/probe.h"
#include "shim/socket/sock.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/idle.h"

/* A thread that has a file pinned for longer is blocked in its system call, which holds the file.
 */
#define LONGEST_PIN (200 * MILLISECOND)

/* Keeps a file open in the kernel until the calls that use it have ended. */
struct kept_file {
	struct own_fd copy;
	struct file *file;
	void (*release)(struct file *file); /* the file's own */
	struct kept_file *next;
};

static struct slab kept_slab = { .size = sizeof(struct kept_file) };
static struct kept_file *kept_files;

static void drop_kept(struct kept_file **link)
{
	struct kept_file *kept = *link;

	*link = kept->next;
	own_close(&kept->copy);
	slab_return(&kept_slab, kept);
}

static void release_kept(struct file *file)
{
	struct kept_file **link = &kept_files;

	process_lock();
	while ((*link)->file != file)
		link = &(*link)->next;
	file->release = (*link)->release;
	drop_kept(link);
	process_unlock();
	file->release(file);
}

static void keep(struct file *file, int fd)
{
	struct kept_file *kept = slab_take(&kept_slab);

	if (!kept)
		return;
	*kept = (struct kept_file){ .file = file, .release = file->release, .next = kept_files };
	kept_files = kept;
	file->release = release_kept;
	if (own_copy(&kept->copy, fd))
		atomic_store(&file->kept_fd, own_fd(&kept->copy));
}

struct held_file {
	struct file file;
	_Atomic uint32_t pins;
};

static struct slab held_slab = { .size = sizeof(struct held_file) };

static _Atomic uint32_t *pins_of(struct file *held)
{
	return &container_of(held, struct held_file, file)->pins;
}

static void free_held(struct file *held)
{
	process_lock();
	slab_return(&held_slab, held);
	process_unlock();
}

struct file *fd_hold(int fd)
{
	struct file *held;

	process_lock();
	if (fd < MAX_FDS && !file_peek(fd, ~0u) && (held = slab_take(&held_slab))) {
		store_relaxed(pins_of(held), 0);
		table_add(fd, held, FILE_HELD, free_held);
	}
	held = file_get(fd, FILE_HELD);
	process_unlock();
	return held;
}

void held_release(struct file *held)
{
	process_lock();
	/* One reference is the table's, and one is ours. */
	if (load_relaxed(&held->refs) == 2)
		table_replace(held, NULL);
	file_put(held);
	process_unlock();
}

int held_pin(struct file *held)
{
	atomic_fetch_add(pins_of(held), 1);
	return file_kernel_fd(held);
}

void held_unpin(struct file *held)
{
	atomic_fetch_sub(pins_of(held), 1);
}

/* Waits until no thread is about to use the old number of @held. */
static void await_unpinned(struct file *held)
{
	const struct timespec nap = to_timespec(50);
	const uint64_t deadline = clock_now() + LONGEST_PIN;

	full_fence();
	while (atomic_load(pins_of(held)) && clock_now() < deadline)
		sys(SYS_nanosleep, &nap, NULL);
}

void fd_before_close(int fd)
{
	const uint32_t kinds = FILE_EPOLL | FILE_ACCELERATED | FILE_HELD;
	struct file *file = file_peek(fd, kinds);
	uint32_t kind;

	if (likely(!file || atomic_load(&file->refs) <= 1) || in_vfork_child())
		return;
	process_lock();
	file = file_peek(fd, kinds);
	kind = file ? load_relaxed(&file->kind) : 0;
	/* A hand-back may yet rebuild the connection in its placeholder socket. */
	if (kind == FILE_CONNECTION && file->fd_count == 1)
		sock_keep(as_sock(file), fd);
	else if (file && file->fd_count == 1)
		keep(file, fd);
	if (kind != FILE_CONNECTION) {
		fd_forget(fd);
		idle_evict();
	}
	if (kind == FILE_HELD)
		await_unpinned(file);
	process_unlock();
}

void fds_after_fork_in_child(void)
{
	while (kept_files)
		drop_kept(&kept_files);
	for_each_fd(fd, file, FILE_HELD)
		fd_forget(fd);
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

/* The process lock is held. Returns a file to put once it is released, or NULL. */
static struct file *record_copy(int fd, int copy)
{
	struct file *displaced;

	if (in_vfork_child()) {
		if (copy != fd)
			fd_forget(copy);
		return NULL;
	}
	displaced = table_set(copy, file_peek(fd, FILE_SOCKET | FILE_EPOLL | FILE_LOGGED));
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
	if (file_peek(fd, FILE_SOCKET | FILE_EPOLL | FILE_LOGGED) && in_vfork_child())
		fd_escape(fd, REASON_exec);
}

long fd_copy(long number, int fd, long a, long b)
{
	begin_copy(fd);
	return finish_copy(fd, file_peek(fd, FILE_OWN) ? -EBADF : sys(number, fd, a, b));
}

static void finish_moves(void)
{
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
	/* Sandboxes often forbid new descriptors just before they install a seccomp filter. A
	 * hand-back could then put no new socket at a number beyond the hard limit. */
	for_each_fd(fd, file, limit ? FILE_CONNECTION : 0) {
		if ((rlim_t)fd >= hard)
			fd_escape(fd, REASON_resources);
	}
	return true;
}

void fd_after_limit(void)
{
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
	fd_before_close(target);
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
