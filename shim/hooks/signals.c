/* The ways to set a signal handler. */
#include "shim/elide/crash.h"
#include "shim/hooks/raw.h"

/* sigset() is obsolete, but programs still call it. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

sighandler_t bsd_signal(int number, sighandler_t handler);

/* Evaluates @call while the kernel has the program's own action for a signal that dumps core. */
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

long raw_sigaction(const long *a)
{
	return libc_result(UNGUARDED(I(0), signals_set_raw_action(I(0), P(1), P(2), N(3))));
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
