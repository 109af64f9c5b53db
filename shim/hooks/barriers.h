/* How a hook makes a covered file ready (shim/persist/persist.h). */
#ifndef ACCEL_SHIM_BARRIERS_H
#define ACCEL_SHIM_BARRIERS_H

#include <fcntl.h>
#include <sys/resource.h>

#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/process/descriptors.h"

/* Evaluates @call if @open, which may use `gate`, gives 0. Else it is @failed, with errno set. */
#define GATED(open, failed, call)               \
	({                                      \
		struct gate gate;               \
		int error_ = (open);            \
		typeof(call) gated_ = (failed); \
                                                \
		if (error_) {                   \
			errno = -error_;        \
		} else {                        \
			gated_ = (call);        \
			gate_close(&gate);      \
		}                               \
		gated_;                         \
	})

#define ON_FD(fd, use, kept, call) \
	(is_logged(fd) ? GATED(gate_open(&gate, fd, use, kept), -1, call) : (call))

#define ON_PATH(directory, path, flags, use, kept, call)                                     \
	(may_be_logged()                                                                     \
		 ? GATED(gate_open_path(&gate, directory, path, flags, use, kept), -1, call) \
		 : (call))

#define CHANGING(fd, call) ON_FD(fd, USE_CHANGE, KEEPS_ALL, call)

/* Has what is pending for @fd written, or returns from the hook with the reason why not. */
#define LOOK_AT(fd)                                             \
	if (is_logged(fd) && libc_result(persist_look(fd)) < 0) \
		return -1;

/* If @fd is covered and the call is @valid, returns from the hook with the result of pwritev2(). */
#define ON_LOGGED_WRITE(fd, iov, count, valid, offset, flags) \
	if (is_logged(fd) && (valid))                         \
		return libc_result(persist_write(fd, iov, count, offset, flags));

/*
 * Evaluates @call, which sets a limit of @pid unless @limit is NULL. For one on the size of files,
 * the log first gives way. For one on memory, elision gives way afterwards.
 */
#define LIMITING(pid, resource, limit, call)                                                  \
	({                                                                                    \
		const struct rlimit *limit_ = (const void *)(limit);                          \
		bool withdrawn_ = limit_ && (resource) == RLIMIT_FSIZE && persist_withdraw(); \
		bool locked_ = (resource) == RLIMIT_NOFILE && fd_before_limit(pid, limit_);   \
		__auto_type result_ = (call);                                                 \
                                                                                              \
		if (locked_)                                                                  \
			fd_after_limit();                                                     \
		if (withdrawn_)                                                               \
			persist_resume();                                                     \
		if (limit_ && ((resource) == RLIMIT_AS || (resource) == RLIMIT_DATA))         \
			elide_heed_limits();                                                  \
		result_;                                                                      \
	})

static inline int open_gate(struct gate *gate, int directory, const char *path, int flags)
{
	bool truncates = flags & O_TRUNC && !(flags & (O_PATH | O_DIRECTORY)) &&
			 (flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL);

	return gate_open_path(gate, directory, path, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0,
			      truncates ? USE_CHANGE : USE_LOOK, 0);
}

static inline int noted(int fd, const char *path, int flags)
{
	if (fd >= 0)
		persist_note_open(fd, path, flags, false);
	return fd;
}

static inline int opened(int fd, const char *path)
{
	if (fd >= 0)
		elide_note_open(path);
	return fd;
}

#define OPENING(directory, path, flags, call)                                        \
	opened(may_be_logged() ? GATED(open_gate(&gate, directory, path, flags), -1, \
				       noted(call, path, flags))                     \
			       : NEW_FD(call),                                       \
	       path)

/* Evaluates @call, in which libc closes @fd. */
#define CLOSING_STREAM(fd, call)                                                  \
	({                                                                        \
		struct file *kept_ = is_logged(fd) ? persist_keep(fd) : NULL;     \
		__auto_type closed_ = (fd_before_close(fd), fd_forget(fd), call); \
		if (kept_)                                                        \
			persist_let_go(kept_);                                    \
		closed_;                                                          \
	})

#define LOOKING(directory, path, flags, call) \
	ON_PATH(directory, path, flags, USE_LOOK, KEEPS_ALL, call)

/* The digest would set the time again, and a sync must then reach the file itself. */
#define TOUCHING(directory, path, flags, call) \
	ON_PATH(directory, path, flags, USE_CHANGE, KEEPS_ALL, call)

#define UNLINKING(directory, path, call) \
	(may_be_logged() ? GATED(gate_open_unlink(&gate, directory, path), -1, call) : (call))

#endif
