/* syscall(), which leads to the same hooks as the named functions. */
#include <linux/sched.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include "shim/daemon/pin.h"
#include "shim/files/limit.h"
#include "shim/hooks/barriers.h"
#include "shim/hooks/raw.h"
#include "shim/hooks/serve.h"
#include "shim/process/process.h"
#include "shim/runtime/probe.h"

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

/* The shim's waits and logged writes are cancellation points, but syscall() is none. */
static long serve_uncancellably(long number, const long *a)
{
	long result;
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	result = serve_by_number(number, a);
	pthread_setcancelstate(state, NULL);
	return result;
}

EXPORT long syscall(long number, ...)
{
	va_list arguments;
	long a[6];

	va_start(arguments, number);
	for (size_t i = 0; i < ARRAY_SIZE(a); i++)
		a[i] = va_arg(arguments, long);
	va_end(arguments);
	if (is_served_by_number(number))
		return SERVED_OR(serve_uncancellably(number, a), unhooked(number, a));
	switch (number) {
	case SYS_execve:
		return execve(P(0), P(1), P(2));
	case SYS_execveat:
		return execveat(I(0), P(1), P(2), P(3), I(4));
	case SYS_chroot:
		return chroot(P(0));
	case SYS_sched_setaffinity:
		return sched_setaffinity(I(0), N(1), P(2));
	case SYS_io_setup:
	case SYS_exit_group:
		if (may_be_logged())
			persist_withdraw();
		return unhooked(number, a);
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
		return unhooked(number, a);
	}
}
