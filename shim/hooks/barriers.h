/*
 * File barriers, in the form that hooks use. A barrier makes a logged file ready for a call that
 * the kernel serves (shim/persist/persist.h).
 *
 * Each begin_ function returns USE_KERNEL if the write log is not concerned, or a negative errno if
 * the call must fail. On 0 it keeps the file out of the log until end_change(). So a hook reads:
 *
 *	return begin_fd_change(&barrier, ...) ?: end_change(&barrier, PASS_ON(front, ...));
 */
#ifndef ACCEL_SHIM_BARRIERS_H
#define ACCEL_SHIM_BARRIERS_H

#include "shim/hooks/hook.h"
#include "shim/persist/persist.h"
#include "shim/process/descriptors.h"
#include "shim/process/process.h"

/* may_be_logged(), for a call that names its file by a path and so may come before the start. */
ALWAYS_INLINE bool paths_may_be_logged(void)
{
	return may_be_logged() && (settings.pmem_directory || process_start_for_log());
}

/* Writes back what is pending for @fd. Returns USE_KERNEL, or the error with which that failed. */
ALWAYS_INLINE long look_at_fd(int fd)
{
	return is_logged(fd) ? persist_look(fd) ?: USE_KERNEL : USE_KERNEL;
}

/* The same before mmap(). The file also leaves the log for good. */
static inline long before_mapping_fd(int fd)
{
	struct file_barrier barrier;

	return is_logged(fd) ? file_barrier_begin(&barrier, fd, USE_MAP, KEEPS_ALL) ?: USE_KERNEL
			     : USE_KERNEL;
}

/* @kept is the size to which the call truncates the file, or KEEPS_ALL. */
ALWAYS_INLINE long begin_fd_change(struct file_barrier *barrier, int fd, off_t kept)
{
	return is_logged(fd) ? file_barrier_begin(barrier, fd, USE_CHANGE, kept) : USE_KERNEL;
}

/* @flags may have AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH. */
ALWAYS_INLINE long begin_path_change(struct file_barrier *barrier, int directory, const char *path,
				     int flags, off_t kept)
{
	return paths_may_be_logged()
		       ? file_barrier_begin_path(barrier, directory, path, flags, USE_CHANGE, kept)
		       : USE_KERNEL;
}

ALWAYS_INLINE long begin_unlink(struct file_barrier *barrier, int directory, const char *path)
{
	return paths_may_be_logged() ? file_barrier_begin_unlink(barrier, directory, path)
				     : USE_KERNEL;
}

/* Takes the result of the call, and returns it. */
static inline long end_change(struct file_barrier *barrier, long result)
{
	file_barrier_end(barrier);
	return result;
}

/* For a function that only libc has. Makes @next_call inside the @barrier that @begin begins. */
#define INSIDE_BARRIER(barrier, begin, next_call) \
	SERVED_OR((begin) ?: end_change(barrier, from_libc(next_call)), next_call)

/* Evaluates @call, in which libc closes @fd. */
#define CLOSING_STREAM(fd, call)                                                  \
	({                                                                        \
		struct file *kept_ = is_logged(fd) ? persist_keep(fd) : NULL;     \
		__auto_type closed_ = (fd_before_close(fd), fd_forget(fd), call); \
		if (kept_)                                                        \
			persist_let_go(kept_);                                    \
		closed_;                                                          \
	})

#endif
