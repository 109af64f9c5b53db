/*
 * A program's calls reach the shim through a front: one of libc's named functions, or syscall().
 * A front decides nothing. Each system call has one function, serve_NAME() in serve.h, which holds
 * the whole decision and delegates to the module that has the behaviour. It returns one of:
 *
 *   the call's result, or a negative errno;
 *   USE_KERNEL, if nothing is left to do but the call itself, with the arguments as they came. The
 *   front then passes the call on. That is a tail call, which matters because a return that follows
 *   a system call is mispredicted.
 *
 * If it must change the arguments or act after the kernel, it makes the call itself with PASS_ON().
 *
 * A hook may run before any constructor, and allocates nothing.
 */
#ifndef ACCEL_SHIM_HOOK_H
#define ACCEL_SHIM_HOOK_H

#include <pthread.h>

#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/socket/direct/tracked.h"
#include "shim/socket/sock.h"

/* For a serve_ function that must become part of libc's front, so that the front adds no call. */
#define INLINED inline __attribute__((always_inline))

enum front {
	/* A named function. It may be a cancellation point, and has a next definition. */
	FRONT_LIBC,
	/* A system call by number, with the kernel's arguments. */
	FRONT_RAW,
};

/* Turns a result in libc's form into one with a negative errno. The inverse of libc_result(). */
static inline long from_libc(long result)
{
	return likely(result != -1) ? result : -errno;
}

/*
 * Makes the program's call, and yields its result or a negative errno. For libc's front it calls
 * the next definition of @name, which may be another preloaded library's.
 */
#define PASS_ON(front, name, ...) PASS_ON_AS(front, name, SYS_##name, __VA_ARGS__)

/* PASS_ON() for a system call whose name is not that of libc's function. */
#define PASS_ON_AS(front, name, number, ...)                              \
	((front) == FRONT_LIBC ? from_libc((long)REAL(name)(__VA_ARGS__)) \
			       : unchecked_sys(number, __VA_ARGS__))

/* PASS_ON() for preadv2() and pwritev2(), whose system calls take the offset in two words. */
#define PASS_ON_V2(front, name, fd, iov, count, offset, flags)                        \
	((front) == FRONT_LIBC ? from_libc(REAL(name)(fd, iov, count, offset, flags)) \
			       : unchecked_sys(SYS_##name, fd, iov, count, offset, 0, flags))

/* PASS_ON() for a call that newer architectures have only as a function of libc. */
#ifdef SYS_open
#define PASS_ON_OLD(front, name, ...) PASS_ON(front, name, __VA_ARGS__)
#else
#define PASS_ON_OLD(front, name, ...) ((void)(front), from_libc(REAL(name)(__VA_ARGS__)))
#endif

/* The body of libc's front. Yields @result in libc's form or, if that is USE_KERNEL, @next_call. */
#define SERVED_OR(result, next_call)                                                           \
	({                                                                                     \
		long served_ = (result);                                                       \
		served_ == USE_KERNEL ? (next_call) : (typeof(next_call))libc_result(served_); \
	})

/* Acts on a pending pthread_cancel(), as libc does at the start of a call that may block. */
static inline void cancellation_point(enum front front)
{
	if (front == FRONT_LIBC)
		pthread_testcancel();
}

/*
 * If @fd is a socket of one of @kinds, yields @call, in which the variable that @socket names holds
 * that socket. Otherwise it yields USE_KERNEL. After RESTART_CALL it lets signals in and starts
 * over.
 */
#define WITH_SOCKET(socket, fd, kinds, call)                                    \
	({                                                                      \
		long result_;                                                   \
		do {                                                            \
			struct sock *(socket) = as_sock(file_enter(fd, kinds)); \
			result_ = USE_KERNEL;                                   \
			if (!(socket))                                          \
				break;                                          \
			result_ = (call);                                       \
			file_leave(&(socket)->file);                            \
		} while (unlikely(result_ == RESTART_CALL));                    \
		result_;                                                        \
	})

/*
 * Serves a call by @as_socket, which is a WITH_SOCKET(), or else by @as_tracked. Either can find
 * that the connection has just moved to the other side, so each has a second try.
 */
#define ON_EITHER_SIDE(fd, as_socket, as_tracked)                        \
	({                                                               \
		long either_;                                            \
		int tries_ = 2;                                          \
		do {                                                     \
			either_ = (as_socket);                           \
			if (either_ == USE_KERNEL)                       \
				either_ = (as_tracked);                  \
		} while (either_ == USE_KERNEL && --tries_ &&            \
			 file_peek(fd, FILE_CONNECTION | FILE_TRACKED)); \
		either_;                                                 \
	})

/* Whether @fd is a socket of one of @kinds. The modes for tests first try to make it one. */
static inline bool is_or_becomes(int fd, uint32_t kinds)
{
	return file_peek(fd, kinds) || (unlikely(settings.takeover != TAKEOVER_AUTO) &&
					kinds & FILE_CONNECTION && tracked_take_over_now(fd));
}

/* WITH_SOCKET() for a call that is a cancellation point. */
#define WITH_SOCKET_OR_CANCEL(front, socket, fd, kinds, call)                        \
	(is_or_becomes(fd, kinds)                                                    \
		 ? (cancellation_point(front), WITH_SOCKET(socket, fd, kinds, call)) \
		 : USE_KERNEL)

/*
 * For a call that has found no connection of the fast path. Whether it must go by way of
 * TRACKING(), because @fd is tracked or has been until a moment ago.
 */
static inline bool may_be_tracked(int fd)
{
	return file_peek(fd, FILE_TRACKED | FILE_CONNECTION);
}

/*
 * The kinds of socket on which the shim serves preadv2() or pwritev2(). There are none if the
 * kernel would refuse the arguments, since it then refuses them on the placeholder socket too.
 */
static inline uint32_t kinds_for_v2(off_t offset, int flags)
{
	return offset == -1 && (!(flags & RWF_NOWAIT) || !session.arena || sockets_take_nowait())
		       ? FILE_CONNECTION
		       : 0;
}

/*
 * Evaluates @kernel_call for a descriptor that is not one of the fast path's. If @fd is a tracked
 * connection, @begin comes first: one of the functions of direct/tracked.h, applied to the struct
 * tracked_call that @call names. That may serve the call from the rings instead.
 */
#define TRACKING(call, front, fd, is_file_call, begin, kernel_call)                              \
	({                                                                                       \
		struct tracked_call call;                                                        \
		long tracked_ = USE_KERNEL;                                                      \
		call.conn = NULL;                                                                \
		if (may_be_tracked(fd)) {                                                        \
			call = (struct tracked_call){ fd, (front) == FRONT_LIBC, is_file_call }; \
			tracked_ = (begin);                                                      \
		}                                                                                \
		if (tracked_ == USE_KERNEL)                                                      \
			tracked_ = (kernel_call);                                                \
		call.conn ? tracked_end(&call, tracked_) : tracked_;                             \
	})

/* A message for tracked_receive() or tracked_send() that has only buffers. */
#define BUFFERS(iov, count) \
	(&(struct msghdr){ .msg_iov = (struct iovec *)(iov), .msg_iovlen = (size_t)(count) })

/* Starts a hook on a cache line, for those that programs call millions of times a second. */
#define HOT __attribute__((aligned(CACHE_LINE)))

/* Exports @hook under a second @name. */
#define ALIAS(name, hook) EXPORT extern typeof(hook) name __attribute__((alias(#hook)))

#define IOV(buffer, length) (&(struct iovec){ (void *)(buffer), length })

/* libc's way to abort when a _FORTIFY_SOURCE check finds a buffer shorter than its length. */
void __chk_fail(void) __attribute__((noreturn));

#endif
