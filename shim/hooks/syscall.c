/* syscall(), which leads to the same hooks as the named functions. */
#include <fcntl.h>
#include <linux/sched.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include "shim/daemon/pin.h"
#include "shim/files/limit.h"
#include "shim/hooks/barriers.h"
#include "shim/hooks/raw.h"
#include "shim/process/process.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/wait.h"

#define NAME(n) ((struct sockaddr *)a[n])

/* The system calls whose libc function takes the same arguments and adds nothing. */
#define PLAIN_CALLS(X)                                     \
	X(socket, I(0), I(1), I(2))                        \
	X(bind, I(0), NAME(1), U(2))                       \
	X(listen, I(0), I(1))                              \
	X(accept, I(0), NAME(1), P(2))                     \
	X(accept4, I(0), NAME(1), P(2), I(3))              \
	X(connect, I(0), NAME(1), U(2))                    \
	X(shutdown, I(0), I(1))                            \
	X(getsockname, I(0), NAME(1), P(2))                \
	X(getpeername, I(0), NAME(1), P(2))                \
	X(setsockopt, I(0), I(1), I(2), P(3), U(4))        \
	X(getsockopt, I(0), I(1), I(2), P(3), P(4))        \
	X(read, I(0), P(1), N(2))                          \
	X(readv, I(0), P(1), I(2))                         \
	X(preadv2, I(0), P(1), I(2), a[3], I(5))           \
	X(recvfrom, I(0), P(1), N(2), I(3), NAME(4), P(5)) \
	X(recvmsg, I(0), P(1), I(2))                       \
	X(recvmmsg, I(0), P(1), U(2), I(3), P(4))          \
	X(write, I(0), P(1), N(2))                         \
	X(writev, I(0), P(1), I(2))                        \
	X(pwritev2, I(0), P(1), I(2), a[3], I(5))          \
	X(sendto, I(0), P(1), N(2), I(3), NAME(4), U(5))   \
	X(sendmsg, I(0), P(1), I(2))                       \
	X(sendmmsg, I(0), P(1), U(2), I(3))                \
	X(sendfile, I(0), I(1), P(2), N(3))                \
	X(splice, I(0), P(1), I(2), P(3), N(4), U(5))      \
	X(close, I(0))                                     \
	X(close_range, U(0), U(1), I(2))                   \
	X(dup, I(0))                                       \
	X(dup3, I(0), I(1), I(2))                          \
	X(fcntl, I(0), I(1), a[2])                         \
	X(ioctl, I(0), N(1), a[2])                         \
	X(epoll_create1, I(0))                             \
	X(epoll_ctl, I(0), I(1), I(2), P(3))               \
	X(epoll_pwait, I(0), P(1), I(2), I(3), P(4))       \
	X(epoll_pwait2, I(0), P(1), I(2), P(3), P(4))      \
	X(execve, P(0), P(1), P(2))                        \
	X(execveat, I(0), P(1), P(2), P(3), I(4))          \
	X(chroot, P(0))                                    \
	X(sched_setaffinity, I(0), N(1), P(2))             \
	X(mprotect, P(0), N(1), I(2))                      \
	X(pkey_mprotect, P(0), N(1), I(2), I(3))           \
	X(mlock, P(0), N(1))                               \
	X(mlock2, P(0), N(1), U(2))                        \
	X(mlockall, I(0))                                  \
	X(madvise, P(0), N(1), I(2))                       \
	X(mmap, P(0), N(1), I(2), I(3), I(4), a[5])        \
	X(munmap, P(0), N(1))                              \
	X(mremap, P(0), N(1), N(2), I(3), P(4))            \
	X(shmat, I(0), P(1), I(2))                         \
	X(sigaltstack, P(0), P(1))                         \
	OLDER_CALLS(X)

#ifdef SYS_dup2
#define OLDER_CALLS(X)                          \
	X(dup2, I(0), I(1))                     \
	X(poll, P(0), N(1), I(2))               \
	X(select, I(0), P(1), P(2), P(3), P(4)) \
	X(epoll_create, I(0))                   \
	X(epoll_wait, I(0), P(1), I(2), I(3))
#else
#define OLDER_CALLS(X)
#endif

/* Unlike ppoll(), the system call leaves the remaining time in its argument. */
static long raw_ppoll(const long *a)
{
	struct timespec *timeout = P(2);
	uint64_t start = clock_now(), deadline;
	int result = poll_mixed(P(0), N(1), timeout, P(3));

	if (result == USE_KERNEL)
		return unhooked(SYS_ppoll, a);
	deadline = deadline_after(start, timeout);
	if (deadline != NEVER)
		*timeout = time_left(deadline, clock_now() + DEADLINE_SLACK);
	return libc_result(result);
}

static long raw_pselect(const long *a)
{
	const sigset_t *const *mask = P(5);
	fd_set *sets[] = { P(1), P(2), P(3) };
	int result = mask && !probe_can_read(mask, sizeof(*mask))
			     ? USE_KERNEL
			     : select_mixed(I(0), sets, P(4), mask ? *mask : NULL);

	return result == USE_KERNEL ? unhooked(SYS_pselect6, a) : libc_result(result);
}

/* @flags are clone()'s. A child that shares memory or descriptors is no new holder. */
static long raw_fork(long number, const long *a, uint64_t flags, uint64_t stack)
{
	long child;

	if (stack || flags & (CLONE_VM | CLONE_FILES)) {
		pin_lift();
		elide_forbid(REFUSED_confined);
		return unhooked(number, a);
	}
	process_before_fork();
	child = unhooked(number, a);
	process_after_fork((pid_t)child);
	return child;
}

static long raw_clone3(const long *a)
{
	const struct clone_args *arguments = P(0);

	if (N(1) < CLONE_ARGS_SIZE_VER0 || !probe_can_read(arguments, CLONE_ARGS_SIZE_VER0))
		return unhooked(SYS_clone3, a);
	return raw_fork(SYS_clone3, a, arguments->flags, arguments->stack);
}

static long raw_ring_setup(const long *a)
{
	long ring = unhooked(SYS_io_uring_setup, a);

	if (ring >= 0)
		process_goes_asynchronous();
	return ring;
}

/* syscall() is no cancellation point, but the functions are. */
static long as_function(long number, const long *a)
{
	bool nested = self.in_syscall;
	long result = 0;
	int state;

	self.in_syscall = true;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	switch (number) {
#define X(name, ...)                              \
	case SYS_##name:                          \
		result = (long)name(__VA_ARGS__); \
		break;
		PLAIN_CALLS(X)
#undef X
	default:
		result = number == SYS_ppoll ? raw_ppoll(a) : raw_pselect(a);
	}
	pthread_setcancelstate(state, NULL);
	self.in_syscall = nested;
	return result;
}

long syscall(long number, ...)
{
	va_list arguments;
	long a[6];

	va_start(arguments, number);
	for (size_t i = 0; i < ARRAY_SIZE(a); i++)
		a[i] = va_arg(arguments, long);
	va_end(arguments);
	switch (number) {
#define X(name, ...) case SYS_##name:
		PLAIN_CALLS(X)
#undef X
	case SYS_ppoll:
	case SYS_pselect6:
		return as_function(number, a);
#ifdef SYS_fork
	case SYS_fork:
		return raw_fork(number, a, 0, 0);
#endif
	case SYS_clone:
		return raw_fork(number, a, N(0), N(1));
	case SYS_clone3:
		return raw_clone3(a);
	case SYS_io_uring_setup:
		return raw_ring_setup(a);
	case SYS_setuid:
	case SYS_setreuid:
	case SYS_setresuid:
	case SYS_capset:
	case SYS_unshare:
	case SYS_setns:
	case SYS_landlock_restrict_self:
		return CONFINING(unhooked(number, a));
	case SYS_setgid:
	case SYS_setregid:
	case SYS_setresgid:
	case SYS_setgroups:
		/* As in confine.c. libc's functions would change every thread's credentials. */
		return PAUSED_IF(true, unhooked(number, a));
	case SYS_sched_getaffinity:
		pin_lift();
		return unhooked(number, a);
	case SYS_exit:
		/* None of our threads must be the one that is left. */
		if (__libc_single_threaded || sys(SYS_gettid) == sys(SYS_getpid)) {
			persist_withdraw();
			elide_forbid(REFUSED_confined);
		}
		return unhooked(number, a);
	case SYS_prctl:
	case SYS_seccomp:
		return number == SYS_seccomp || I(0) == PR_SET_SECCOMP
			       ? libc_result(process_set_seccomp(number, a))
			       : unhooked(number, a);
	case SYS_rt_sigaction:
		return raw_sigaction(a);
	case SYS_userfaultfd:
		elide_forbid(REFUSED_confined);
		return unhooked(number, a);
	case SYS_getrlimit:
		return READING_LIMIT(unhooked(number, a));
	case SYS_setrlimit:
		return LIMITING(0, I(0), P(1), unhooked(number, a));
	case SYS_prlimit64:
		return LIMITING(I(0), I(1), P(2), unhooked(number, a));
	default:
		return may_be_logged() ? raw_file_call(number, a) : unhooked(number, a);
	}
}
