/*
 * The program closes or copies descriptors, changes their limit, or runs short of numbers. These
 * functions are called from outside a call (call.h).
 */
#ifndef ACCEL_SHIM_DESCRIPTORS_H
#define ACCEL_SHIM_DESCRIPTORS_H

#include <limits.h>
#include <sys/resource.h>

#include "shim/files/own.h"

/* These three return their result or a negative errno. */

/* close_range(), which leaves the shim's own descriptors open. */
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
 * These two go around a call that reads the descriptor limit of @pid, or sets it to @limit. The
 * second is needed only if the first returns true. In between, the process lock is held, so the
 * shim does not raise the limit for its own use.
 */
bool fd_before_limit(pid_t pid, const struct rlimit *limit);
void fd_after_limit(void);

/*
 * Gets the shim's descriptors out of the program's way. @fd is the number that the program has just
 * been given, or MAX_FDS if it found none free. Returns whether any number has become free.
 */
COLD bool fd_make_room(int fd);

/* Takes the result of a call that opens a descriptor. Returns whether to make that call again. */
static inline bool fd_wants_retry(int result)
{
	int crowded_from = load_relaxed(&own_crowded_from);

	if (likely(result < 0 ? result != -EMFILE || crowded_from == INT_MAX
			      : result < crowded_from))
		return false;
	return fd_make_room(result < 0 ? MAX_FDS : result) && result < 0;
}

/* Evaluates @call, which returns a new descriptor or a negative errno. */
#define NEW_FD(call)                          \
	({                                    \
		int new_;                     \
		do                            \
			new_ = (int)(call);   \
		while (fd_wants_retry(new_)); \
		new_;                         \
	})

#endif
