/*
 * A hook decides and delegates; the behaviour lives in the module that it names. Each one is listed
 * in exports.map. A hook may run before any constructor, and allocates nothing.
 */
#ifndef ACCEL_SHIM_HOOK_H
#define ACCEL_SHIM_HOOK_H

#include <pthread.h>

#include "shim/elide/elide.h"
#include "shim/hooks/barriers.h"
#include "shim/socket/sock.h"

/*
 * If @fd is a socket of one of @kinds, evaluates @call with it as `sock` and returns from the hook.
 * Control goes on past it when the call is for the kernel.
 */
#define ON_SOCKET(fd, kinds, call)                                           \
	for (struct sock * sock; (sock = as_sock(file_enter(fd, kinds)));) { \
		long result_ = (call);                                       \
		file_leave(&sock->file);                                     \
		if (unlikely(result_ == USE_KERNEL))                         \
			break;                                               \
		if (likely(result_ != RESTART_CALL))                         \
			return libc_result(result_);                         \
	}

/* The same for a cancellation point. */
#define ON_SOCKET_OR_CANCEL(fd, kinds, call) \
	if (file_peek(fd, kinds)) {          \
		pthread_testcancel();        \
		ON_SOCKET(fd, kinds, call)   \
	}

/* For preadv2() and pwritev2(). What the kernel would refuse, it refuses on the placeholder socket
 * too. */
static inline uint32_t kinds_for_v2(off_t offset, int flags)
{
	return offset == -1 && (!(flags & RWF_NOWAIT) || !session.arena || sockets_take_nowait())
		       ? FILE_CONNECTION
		       : 0;
}

static inline void pause_helpers(void)
{
	persist_pause();
	elide_pause();
}

static inline void resume_helpers(void)
{
	elide_resume();
	persist_resume();
}

/* Evaluates @call, with no lazy page, no record and none of our threads if @condition holds. */
#define PAUSED_IF(condition, call)            \
	({                                    \
		bool paused_ = (condition);   \
		if (paused_)                  \
			pause_helpers();      \
		__auto_type result_ = (call); \
		if (paused_)                  \
			resume_helpers();     \
		result_;                      \
	})

/*
 * The same for a @call that may give up rights for good. The next recovery would still have them,
 * and writes what the write log tells it to, so the process must not keep that.
 */
#define CONFINING(call)                                        \
	({                                                     \
		bool withdrawn_ = persist_withdraw();          \
		__auto_type confined_ = PAUSED_IF(true, call); \
		if (withdrawn_)                                \
			persist_resume();                      \
		confined_;                                     \
	})

/* For a hook that programs call millions of times a second: it is fetched in one go. */
#define HOT __attribute__((aligned(CACHE_LINE)))

#define ALIAS(name, hook) extern typeof(hook) name __attribute__((alias(#hook)))

#define IOV(buffer, length) (&(struct iovec){ (void *)(buffer), length })

/* Fails a call whose buffer is smaller than it says. It is libc's. */
void __chk_fail(void) __attribute__((noreturn));

#endif
