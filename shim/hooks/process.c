/* The calls that fork, clone and end a process. fork() itself needs no hook: it runs handlers. */
#include "shim/process/process.h"

#include <linux/sched.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "shim/hooks/serve.h"
#include "shim/runtime/probe.h"

EXPORT int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void),
			     void *library)
{
	process_watch_forks();
	return REAL(__register_atfork)(before, in_parent, in_child, library);
}

/* Unlike fork(), this runs no handlers. */
EXPORT pid_t _Fork(void)
{
	pid_t child;

	process_before_fork();
	child = REAL(_Fork)();
	process_after_fork(child);
	return child;
}

/* Ends a clone that was treated as a fork. A child in new namespaces is confined from birth. */
static void finish_clone(pid_t child, uint64_t flags)
{
	const uint64_t namespaces = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC |
				    CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;
	struct confining confining;

	process_after_fork(child);
	if (child || !(flags & namespaces))
		return;
	confining = process_before_confinement(CONFINE_NAMESPACES);
	process_after_confinement(&confining, true);
}

long serve_clone(long number, const long *arguments, uint64_t flags, uint64_t stack)
{
	long child;

	/* Such a child shares our state, or would never come back to this frame. */
	if (stack || flags & (CLONE_VM | CLONE_FILES)) {
		process_before_raw_clone();
		return USE_KERNEL;
	}
	process_before_fork();
	child = unchecked_sys(number, arguments[0], arguments[1], arguments[2], arguments[3],
			      arguments[4]);
	finish_clone((pid_t)child, flags);
	return child;
}

long serve_clone3(const struct clone_args *request, size_t size)
{
	const long arguments[5] = { (long)request, (long)size };

	if (size < CLONE_ARGS_SIZE_VER0 || !probe_can_read(request, CLONE_ARGS_SIZE_VER0))
		return USE_KERNEL;
	return serve_clone(SYS_clone3, arguments, request->flags, request->stack);
}

struct clone_start {
	int (*run)(void *);
	void *argument;
	unsigned flags;
};

static int start_child(void *argument)
{
	const struct clone_start *start = argument;
	int status;

	finish_clone(0, start->flags);
	status = start->run(start->argument);
	/* libc now ends only this thread. */
	process_before_thread_exit();
	return status;
}

/* Unlike the system call, this starts its child in @run. */
EXPORT int clone(int (*run)(void *), void *stack, int flags, void *argument, ...)
{
	va_list arguments;
	struct clone_start start = { run, argument, (unsigned)flags };
	void *rest[3];
	int child, error;

	va_start(arguments, argument);
	for (size_t i = 0; i < ARRAY_SIZE(rest); i++)
		rest[i] = va_arg(arguments, void *);
	va_end(arguments);
	if (!run || flags & (CLONE_VM | CLONE_FILES | CLONE_SETTLS))
		return DURING(process_before_clone(flags),
			      REAL(clone)(run, stack, flags, argument, rest[0], rest[1], rest[2]));
	process_before_fork();
	child = REAL(clone)(start_child, stack, flags, &start, rest[0], rest[1], rest[2]);
	error = errno;
	finish_clone(child, start.flags);
	errno = error;
	return child;
}

/* Ends one thread. libc has no function for this call. */
long serve_exit(void)
{
	process_before_thread_exit();
	return USE_KERNEL;
}

long serve_exit_group(void)
{
	process_before_exit();
	return USE_KERNEL;
}

/* exit() needs no hook, since it runs the shim's destructor. These three do not. */

EXPORT void _exit(int status)
{
	serve_exit_group();
	REAL(_exit)(status);
	__builtin_unreachable();
}

EXPORT void _Exit(int status)
{
	serve_exit_group();
	REAL(_Exit)(status);
	__builtin_unreachable();
}

EXPORT void quick_exit(int status)
{
	serve_exit_group();
	REAL(quick_exit)(status);
	__builtin_unreachable();
}

EXPORT int daemon(int keep_directory, int keep_streams)
{
	return DURING(process_before_daemonize(), REAL(daemon)(keep_directory, keep_streams));
}
