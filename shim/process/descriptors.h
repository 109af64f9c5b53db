/* Closing and copying descriptors. Unless said otherwise, these are called from outside a call. */
#ifndef ACCEL_SHIM_DESCRIPTORS_H
#define ACCEL_SHIM_DESCRIPTORS_H

#include <limits.h>
#include <sys/resource.h>

#include "shim/files/own.h"

/* Each returns its result or a negative errno. */
long fd_close_range(unsigned first, unsigned last, int flags);
/* Runs the system call @number(@fd, @a, @b), which copies @fd to the lowest free number. */
long fd_copy(long number, int fd, long a, long b);
/* dup3(), but as with dup2() @fd may equal @target. */
long fd_copy_to(int fd, int target, int flags);

/*
 * The program is about to close @fd. If a call of another thread is using it, that call goes on, as
 * it does on Linux.
 */
void fd_before_close(int fd);

/*
 * Keeps the file or pipe @fd usable for the call in progress, even if another thread closes it. It
 * is copied only then, since closing a copy drops the process's record locks. Returns NULL if the
 * write log covers the file or memory is short. These four are called inside a call.
 */
struct file *fd_hold(int fd);
void held_release(struct file *held);
/* Returns a descriptor for one system call, which stays valid until held_unpin(). */
int held_pin(struct file *held);
void held_unpin(struct file *held);

/* Closes what was kept open for the parent's threads. */
void fds_after_fork_in_child(void);

/*
 * Around a call that reads the descriptor limit of @pid, or sets it to @limit. The second is needed
 * only if the first returns true. In between, the shim does not raise the limit for its own use.
 */
bool fd_before_limit(pid_t pid, const struct rlimit *limit);
void fd_after_limit(void);

/*
 * Gets the shim's descriptors out of the way of a program that has been given the number @fd, or
 * has found none if that is MAX_FDS. Returns whether any number has become free.
 */
COLD bool fd_make_room(int fd);

/* Takes the result of a call that opens a descriptor. Returns whether to make that call again. */
static inline bool fd_wants_retry(int result)
{
	int crowded_from = load_relaxed(&own_crowded_from), saved;
	bool freed;

	if (likely(result < 0 ? errno != EMFILE || crowded_from == INT_MAX : result < crowded_from))
		return false;
	saved = errno;
	freed = fd_make_room(result < 0 ? MAX_FDS : result);
	errno = saved;
	return freed && result < 0;
}

/* Evaluates @call, which returns a new descriptor in libc's way. */
#define NEW_FD(call)                          \
	({                                    \
		int new_;                     \
		do                            \
			new_ = (call);        \
		while (fd_wants_retry(new_)); \
		new_;                         \
	})

/* Whether a regular file holds what is written to it, unlike one in /proc. */
bool fd_is_stored(int fd);

#endif
