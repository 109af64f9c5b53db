/* The ways to set a signal handler. */
#include "shim/elide/crash.h"
#include "shim/hooks/serve.h"

/* sigset() is obsolete, but programs still call it. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

sighandler_t bsd_signal(int number, sighandler_t handler);

/*
 * Yields @call. Elision catches the signals that dump core (elide/crash.h). If @number is one of
 * them, the program's own action is put back for the call, which must read and replace that.
 */
#define UNGUARDED(number, call)               \
	({                                    \
		crash_before_action(number);  \
		__auto_type result_ = (call); \
		crash_after_action(number);   \
		result_;                      \
	})

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	return UNGUARDED(number, signals_set_action(number, action, old));
}

/* The system call takes a struct kernel_action, where libc's function takes a struct sigaction. */
long serve_rt_sigaction(int number, const void *action, void *old, size_t mask_size)
{
	return UNGUARDED(number, signals_set_raw_action(number, action, old, mask_size));
}

#define HANDLER_HOOK(name)                                                                  \
	EXPORT sighandler_t name(int number, sighandler_t handler)                          \
	{                                                                                   \
		return UNGUARDED(number, signals_set_handler(REAL(name), number, handler)); \
	}

HANDLER_HOOK(signal)
HANDLER_HOOK(bsd_signal)
HANDLER_HOOK(ssignal)
HANDLER_HOOK(sysv_signal)
HANDLER_HOOK(__sysv_signal)
HANDLER_HOOK(sigset)
