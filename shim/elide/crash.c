/*
 * Catches the signals that dump core. A handler of the program's is wrapped as well as the default
 * action, since the death that follows it often cannot be caught: abort() and SA_RESETHAND reset
 * the action unseen, and a fault inside the handler finds its signal blocked.
 */
#include "shim/elide/crash.h"

#include <ucontext.h>

#include "shim/elide/elide.h"
#include "shim/elide/index.h"

/* After a signal, the program may take this long to die. Meanwhile no page becomes lazy. */
#define PAUSE (2 * SECOND)
/* Elision pauses for at most this long while a handler fills the pages. */
#define LONGEST_FILL (60 * SECOND)

#define SA_RESTORER 0x04000000

static struct guard {
	struct kernel_action action; /* the program's, while the kernel has ours */
	handler_fn *_Atomic tried; /* a handler that has run before, and so need not mean a crash */
	_Atomic uint32_t changers; /* threads between crash_before_action() and its partner */
} guards[SIGSYS + 1];

_Atomic bool crash_guarded;
static _Atomic bool has_guarded;
static _Atomic uint64_t paused_until;
static struct mutex mutex;

#define BIT(number) (UINT64_C(1) << ((number)-1))
#define FAULTS (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE))
/* signals.c defers the program's handlers for these, as it does for signals that dump no core. */
#define RELAYED (BIT(SIGQUIT) | BIT(SIGXCPU) | BIT(SIGXFSZ))
#define DUMPING (FAULTS | RELAYED | BIT(SIGABRT) | BIT(SIGTRAP) | BIT(SIGSYS))

#define for_each_dumping_signal(number)                  \
	for (int number = 1; number <= SIGSYS; number++) \
		if (BIT(number) & DUMPING)

#ifdef __x86_64__
/*
 * On x86-64 a handler returns through a restorer that the process supplies. A default action has
 * none, so this is the one for our handler.
 */
void return_from_signal(void) __attribute__((visibility("hidden")));

__attribute__((naked)) void return_from_signal(void)
{
	__asm__("movq %0, %%rax; syscall" : : "i"(SYS_rt_sigreturn));
}
#endif

static void block_signals(uint64_t *before)
{
	const uint64_t all = UINT64_MAX;

	sys(SYS_rt_sigprocmask, SIG_SETMASK, &all, before, SIGNAL_BYTES);
}

/*
 * Blocks all signals, takes the mutex, and returns the old signal mask. It waits at most a second,
 * since a fork may have left the mutex taken.
 */
static uint64_t lock(void)
{
	const struct timespec timeout = { 1, 0 };
	uint64_t mask;

	block_signals(&mask);
	if (!mutex_lock_within(&mutex, RANK_ELIDE_CRASH, &timeout))
		note_locked(&mutex, RANK_ELIDE_CRASH);
	return mask;
}

static void unlock(uint64_t mask)
{
	mutex_unlock(&mutex);
	sys(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, SIGNAL_BYTES);
}

static struct kernel_action action_in_kernel(int number)
{
	struct kernel_action action = { 0 };

	sys(SYS_rt_sigaction, number, NULL, &action, SIGNAL_BYTES);
	return action;
}

static bool is_default(const struct kernel_action *action)
{
	return (uintptr_t)action->handler == (uintptr_t)SIG_DFL;
}

/* Whether the signal must be caught, given that @action is the program's. */
static bool is_wanted(int number, const struct kernel_action *action)
{
	if ((uintptr_t)action->handler == (uintptr_t)SIG_IGN)
		return false;
	/*
	 * Process 1 of a pid namespace ignores any signal that it does not catch, except a fault.
	 */
	if (is_default(action))
		return BIT(number) & FAULTS || sys(SYS_getpid) != 1;
	return !(BIT(number) & RELAYED) || action->flags & SA_RESETHAND;
}

/* Whether the signal kills the process, or has a one-shot handler, which suggests that it will. */
static bool is_final(const struct kernel_action *action)
{
	return is_default(action) || action->flags & SA_RESETHAND;
}

static handler_fn fill_first, pass_on;

static bool is_ours(const struct kernel_action *action)
{
	return action->handler == fill_first || action->handler == pass_on;
}

/* Saves the program's action for the signal, and installs one of our two handlers instead. */
static void wrap(int number)
{
	struct guard *guard = &guards[number];
	struct kernel_action action;

	if (atomic_load(&guard->changers))
		return;
	action = action_in_kernel(number);
	if (is_ours(&action) || !is_wanted(number, &action))
		return;
	guard->action = action;
	if (is_default(&action)) {
		action.flags = SA_RESTART;
#ifdef __x86_64__
		action.flags |= SA_RESTORER;
		action.restorer = return_from_signal;
#endif
	}
	if (!is_final(&action) && action.handler == atomic_load(&guard->tried)) {
		action.handler = pass_on;
	} else {
		action.handler = fill_first;
		action.flags = (action.flags | SA_ONSTACK) & ~(unsigned long)SA_RESETHAND;
		action.mask = UINT64_MAX;
	}
	action.flags |= SA_SIGINFO;
	sys(SYS_rt_sigaction, number, &action, NULL, SIGNAL_BYTES);
}

static void unwrap(int number)
{
	struct kernel_action action = action_in_kernel(number);

	if (is_ours(&action))
		sys(SYS_rt_sigaction, number, &guards[number].action, NULL, SIGNAL_BYTES);
}

bool crash_guard(void)
{
	uint64_t mask;

	if (clock_now() < atomic_load(&paused_until) || in_vfork_child())
		return false;
	mask = lock();
	if (elision_runs() && clock_now() >= atomic_load(&paused_until)) {
		atomic_store(&has_guarded, true);
		for_each_dumping_signal(number) wrap(number);
		atomic_store(&crash_guarded, true);
	}
	unlock(mask);
	return crash_is_guarded();
}

void crash_unguard(void)
{
	uint64_t mask = lock();

	atomic_store(&crash_guarded, false);
	if (atomic_load(&has_guarded)) {
		for_each_dumping_signal(number) unwrap(number);
	}
	atomic_store(&has_guarded, false);
	unlock(mask);
}

static bool dumps_core(int number)
{
	return number > 0 && number <= SIGSYS && BIT(number) & DUMPING;
}

/*
 * This function writes `changers` and then reads `has_guarded`. crash_guard() does the reverse, so
 * at least one of them sees the other.
 */
void crash_before_action(int number)
{
	uint64_t mask;

	if (!dumps_core(number))
		return;
	atomic_fetch_add(&guards[number].changers, 1);
	if (!atomic_load(&has_guarded))
		return;
	mask = lock();
	unwrap(number);
	unlock(mask);
}

void crash_after_action(int number)
{
	uint64_t mask;

	if (!dumps_core(number))
		return;
	atomic_fetch_sub(&guards[number].changers, 1);
	if (atomic_load(&has_guarded) && !in_vfork_child()) {
		mask = lock();
		if (atomic_load(&has_guarded))
			wrap(number);
		unlock(mask);
	}
}

/*
 * Sends the signal to this thread again. The kernel delivers it when our handler returns, with the
 * registers of the first delivery.
 */
static void queue_again(int number, siginfo_t *info)
{
	sys(SYS_rt_tgsigqueueinfo, sys(SYS_getpid), sys(SYS_gettid), number, info);
}

/*
 * Whether a signal that was sent, and is no fault, must be postponed. The program's handler could
 * touch an absent page, and so wait for the index lock that its own thread holds.
 */
static bool must_wait(const siginfo_t *info)
{
	return self.has_index && info->si_code <= 0;
}

static void postpone(int number, siginfo_t *info, ucontext_t *context)
{
	block_signals(NULL);
	queue_again(number, info);
	context->uc_sigmask.__val[0] |= BIT(number);
	atomic_fetch_or(&self.postponed, BIT(number));
}

void crash_deliver_postponed(void)
{
	uint64_t signals = atomic_exchange(&self.postponed, 0);

	sys(SYS_rt_sigprocmask, SIG_UNBLOCK, &signals, NULL, SIGNAL_BYTES);
}

/*
 * Whether the signal is a real fault, which comes again if the handler just returns. That is better
 * than sending it again, because the kernel then logs it, as x86 does by default. A program can
 * also queue a fault's details to itself. Such a signal comes as a system call returns, which
 * leaves the return address in RCX.
 */
static bool will_repeat(int number UNUSED, const siginfo_t *info UNUSED,
			const ucontext_t *context UNUSED)
{
#ifdef __x86_64__
	const greg_t *registers = context->uc_mcontext.gregs;

	return BIT(number) & FAULTS && info->si_code > 0 && info->si_code != SI_KERNEL &&
	       !(number == SIGBUS && info->si_code == BUS_MCEERR_AO) &&
	       registers[REG_RCX] != registers[REG_RIP];
#else
	return false;
#endif
}

static void pause_eliding(uint64_t duration)
{
	uint64_t mask = lock();

	atomic_store(&paused_until, clock_now() + duration);
	atomic_store(&crash_guarded, false);
	unlock(mask);
}

/*
 * Fills every lazy page if a core dump is possible. After that, default actions need no catching
 * until the next crash_guard(), so they are restored. That matters where a handler calls abort() on
 * a signal stack that has no room for a second signal.
 */
static void fill_pages(bool is_dying)
{
	uint64_t mask;
	bool filled;

	if (in_vfork_child() || !dump_is_possible())
		return;
	pause_eliding(LONGEST_FILL);
	filled = dump_prepare(is_dying);
	pause_eliding(PAUSE);
	/* Filling may have installed a signal stack, which the return from this handler undoes. */
	elide_note_signal_stack();
	mask = lock();
	for_each_dumping_signal(number)
	{
		if (filled && is_default(&guards[number].action))
			unwrap(number);
	}
	unlock(mask);
}

/* Arranges for the signal's next delivery to go to the program's action, or to pass_on(). */
static void step_aside(int number, const struct kernel_action *action)
{
	/* A vfork child shares our variables with its parent, but not its signal actions. */
	bool is_own = !in_vfork_child();
	uint64_t mask;

	if (is_own && is_final(action))
		pause_eliding(PAUSE);
	mask = lock();
	unwrap(number);
	if (is_own && !is_final(action) && atomic_load(&has_guarded)) {
		atomic_store(&guards[number].tried, action->handler);
		wrap(number);
	}
	unlock(mask);
}

/*
 * The handler for a signal that may be fatal. It fills the pages, and has the signal delivered
 * again. It calls none of the program's code, so its flags, mask and stack may differ from those of
 * the program's action.
 */
static void fill_first(int number, siginfo_t *info, void *context)
{
	const struct kernel_action action = guards[number].action;
	unsigned long *mask = &((ucontext_t *)context)->uc_sigmask.__val[0];
	bool is_dying = is_default(&action);

	if (is_dying && info->si_code <= 0 && sys(SYS_getpid) == 1)
		return;
	/*
	 * A fork holds the index lock while it waits for libc's locks, possibly for ever. So a
	 * fatal signal does not wait for a fork.
	 */
	if (must_wait(info) && !(is_dying && load_relaxed(&the_index.frozen) && index_is_ours())) {
		postpone(number, info, context);
		return;
	}
	fill_pages(is_dying);
	step_aside(number, &action);
	if (is_dying && will_repeat(number, info, context))
		return;
	queue_again(number, info);
	/*
	 * The thread may block the signal everywhere but in the call that it has interrupted, such
	 * as sigsuspend(). Unblock it, so that it is delivered again.
	 */
	if (is_dying)
		*mask &= ~BIT(number);
	else if (*mask & BIT(number))
		sys(SYS_rt_sigprocmask, SIG_SETMASK, &(uint64_t){ *mask & ~BIT(number) }, NULL,
		    SIGNAL_BYTES);
}

/*
 * The handler once the program's own has run before. Such a program survives the signal, as a
 * virtual machine does SIGSEGV, so only SIGABRT fills the pages.
 */
static void pass_on(int number, siginfo_t *info, void *context)
{
	if (must_wait(info)) {
		postpone(number, info, context);
		return;
	}
	if (number == SIGABRT)
		fill_pages(false);
	atomic_load (&guards[number].tried)(number, info, context);
}
