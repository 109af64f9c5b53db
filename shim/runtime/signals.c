/*
 * Defers the signals that arrive inside the shim (call.h). The kernel keeps the program's flags and
 * masks, but calls relay() in place of the program's handlers.
 */
#include <ucontext.h>
#include <unistd.h>

#include "shim/runtime/call.h"
#include "shim/runtime/lock.h"
#include "shim/runtime/memory.h"

_Thread_local struct thread self;
_Atomic bool shim_is_disabled;

static struct {
	/* Called with three arguments even if it takes one, as the kernel would. */
	handler_fn *_Atomic handler;
	bool wants_info;		/* the program has set SA_SIGINFO */
	_Atomic uint32_t times_ignored; /* how often the action has been set to SIG_IGN */
} actions[NSIG];

static _Atomic bool taken_over;

static uint64_t signal_bit(int number)
{
	return bit_of((uint32_t)number - 1);
}

/*
 * Whether the signal may be deferred. A deferred fault would only repeat, and abort() would end the
 * process before the handler had run.
 */
static bool can_defer(int number)
{
	const uint64_t urgent = signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(SIGILL) |
				signal_bit(SIGFPE) | signal_bit(SIGTRAP) | signal_bit(SIGSYS) |
				signal_bit(SIGABRT);

	return number > 0 && number < NSIG && !(signal_bit(number) & urgent);
}

static void send_to_self(int number, siginfo_t *info)
{
	sys(SYS_rt_tgsigqueueinfo, sys(SYS_getpid), sys(SYS_gettid), number, info);
}

/*
 * Real-time signals of one number must be delivered in order, but a signal that is sent again goes
 * to the back of the kernel's queue. So a deferred one waits in its thread's backlog, and the
 * kernel queues a placeholder signal for it. While there is a backlog, each signal that arrives
 * joins it, and the program's handler gets the oldest.
 */
#define FIRST_QUEUED_SIGNAL 32
#define PLACEHOLDER 0x5acce1 /* in si_errno */

static _Thread_local struct backlog {
	size_t count;
	struct waiting_signal {
		siginfo_t info;
		uint32_t times_ignored;
	} signals[1024];
} * backlog;

static bool take_oldest(int number, siginfo_t *oldest)
{
	struct waiting_signal *at = backlog->signals, *end = at + backlog->count;

	while (at < end && at->info.si_signo != number)
		at++;
	if (at == end)
		return false;
	for (*oldest = at->info; ++at < end;)
		at[-1] = *at;
	backlog->count--;
	return true;
}

/*
 * Drops the backlog's signals whose placeholders have left the kernel's queue without reaching
 * relay(), which happens through SIG_IGN, sigwait() and fork().
 */
static void drop_stale(int number)
{
	uint64_t pending = 0;
	size_t kept = 0;

	sys(SYS_rt_sigpending, &pending, SIGNAL_BYTES);
	for (size_t i = 0; i < backlog->count; i++) {
		const struct waiting_signal *entry = &backlog->signals[i];

		if (entry->info.si_signo != number ||
		    (pending & signal_bit(number) &&
		     entry->times_ignored == actions[number].times_ignored))
			backlog->signals[kept++] = *entry;
	}
	backlog->count = kept;
}

/*
 * If the signal is being @deferred, turns @info into a placeholder. Otherwise replaces @info with
 * the oldest waiting signal of that number.
 */
COLD static void keep_order(siginfo_t *info, bool deferred)
{
	const bool is_new = info->si_errno != PLACEHOLDER;
	uint64_t all = UINT64_MAX, before;

	sys(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, SIGNAL_BYTES);
	if (!backlog && (backlog = scratch_take(sizeof(*backlog))))
		backlog->count = 0;
	if (backlog && is_new)
		drop_stale(info->si_signo);
	if (backlog && is_new && backlog->count < ARRAY_SIZE(backlog->signals)) {
		backlog->signals[backlog->count++] =
			(struct waiting_signal){ *info, actions[info->si_signo].times_ignored };
		info->si_errno = PLACEHOLDER;
	}
	if (!deferred && info->si_errno == PLACEHOLDER &&
	    !(backlog && take_oldest(info->si_signo, info)))
		info->si_errno = 0;
	if (backlog && !backlog->count) {
		scratch_return(backlog);
		backlog = NULL;
	}
	sys(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, SIGNAL_BYTES);
}

static handler_fn relay;

/* Makes the signal pending again, and keeps it blocked from relay()'s return until call_leave(). */
static void defer(int number, siginfo_t *info, ucontext_t *context)
{
	uint64_t bit = signal_bit(number);
	struct kernel_action action = { 0 };

	sys(SYS_rt_sigprocmask, SIG_BLOCK, &bit, NULL, SIGNAL_BYTES);
	sys(SYS_rt_sigaction, number, NULL, &action, SIGNAL_BYTES);
	if (action.flags & SA_RESETHAND && (uintptr_t)action.handler == (uintptr_t)SIG_DFL) {
		action.handler = relay;
		sys(SYS_rt_sigaction, number, &action, NULL, SIGNAL_BYTES);
	}
	send_to_self(number, info);

	if (!(context->uc_sigmask.__val[0] & bit))
		atomic_fetch_or(&self.held_back, bit);
	context->uc_sigmask.__val[0] |= bit;
	if (!(action.flags & SA_RESTART))
		atomic_fetch_or(&self.interrupting, bit);
	atomic_fetch_or(&self.deferred, bit);
	self.nap = (struct timespec){ 0, 0 };
}

/* Clears the record of deferred signals. Returns the signals that the caller must unblock. */
static uint64_t take_deferred(void)
{
	uint64_t unblock = atomic_exchange(&self.held_back, 0) & ~self.keep_blocked;

	self.keep_blocked = 0;
	store_relaxed(&self.interrupting, 0);
	store_relaxed(&self.deferred, 0);
	return unblock;
}

static void relay(int number, siginfo_t *info, void *context)
{
	ucontext_t *interrupted = context;
	int outer = self.handling;

	if (number >= FIRST_QUEUED_SIGNAL && (self.depth || backlog))
		keep_order(info, self.depth);
	if (self.depth) {
		defer(number, info, interrupted);
		return;
	}
	/*
	 * This signal has arrived between call_leave() and its signals_deliver(). Unblock the
	 * deferred signals in the mask that our return restores.
	 */
	if (load_relaxed(&self.deferred))
		interrupted->uc_sigmask.__val[0] &= ~take_deferred();
	self.handling = number;
	atomic_load (&actions[number].handler)(number, info, context);
	self.handling = outer;
}

/*
 * `handling` stays set after a jump out of a handler. But a program that jumps also unblocks the
 * signal, so the mask tells the two cases apart.
 */
bool signals_in_handler(void)
{
	uint64_t blocked = 0;

	if (self.handling)
		sys(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, SIGNAL_BYTES);
	return self.handling && blocked & signal_bit(self.handling);
}

/*
 * Whether another library, such as a sanitizer, intercepts sigaction() between the shim and libc.
 * relay() then wraps that library's handler.
 */
static bool sigaction_is_interposed(void)
{
	return REAL(sigaction) != LIBC(sigaction);
}

/*
 * ThreadSanitizer only queues a signal, and runs the handler when one of its interceptors returns.
 * So this calls an interceptor that changes nothing.
 */
void signals_run_noted(void)
{
	if (unlikely(sigaction_is_interposed()))
		REAL(sigaction)(SIGUSR1, NULL, NULL);
}

void signals_deliver(void)
{
	uint64_t unblock;

	/* Defer signals meanwhile, so that no handler finds the sets half cleared. */
	self.depth++;
	atomic_signal_fence(memory_order_seq_cst);
	unblock = take_deferred();
	atomic_signal_fence(memory_order_seq_cst);
	self.depth--;
	atomic_signal_fence(memory_order_seq_cst);
	unblock |= atomic_exchange(&self.held_back, 0);
	sys(SYS_rt_sigprocmask, SIG_UNBLOCK, &unblock, NULL, SIGNAL_BYTES);
	signals_run_noted();
}

static bool is_programs_handler(const struct sigaction *action)
{
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
	       action->sa_sigaction != relay;
}

static int install(int number, struct sigaction action, struct sigaction *old)
{
	actions[number].times_ignored += action.sa_handler == SIG_IGN;
	if (is_programs_handler(&action) || action.sa_flags & SA_RESETHAND)
		actions[number].wants_info = action.sa_flags & SA_SIGINFO;
	if (is_programs_handler(&action)) {
		atomic_store(&actions[number].handler, action.sa_sigaction);
		action.sa_sigaction = relay;
		action.sa_flags |= SA_SIGINFO;
	}
	return LIBC(sigaction)(number, &action, old);
}

static void take_over(int number)
{
	struct sigaction action;

	if (!can_defer(number) || LIBC(sigaction)(number, NULL, &action))
		return;
	if (is_programs_handler(&action))
		install(number, action, NULL);
	else
		actions[number].times_ignored += action.sa_handler == SIG_IGN;
}

void signals_take_over(void)
{
	int saved = errno;

	if (likely(load_acquire(&taken_over)))
		return;
	process_lock();
	atomic_store(&taken_over, !load_relaxed(&shim_is_disabled));
	for (int number = 1; number < NSIG && load_relaxed(&taken_over); number++)
		take_over(number);
	process_unlock();
	errno = saved;
}

/* What the program has set for a signal that the kernel gives to relay(). */
struct programs_action {
	handler_fn *handler;
	bool wants_info;
};

static struct programs_action programs_action(int number)
{
	return (struct programs_action){ atomic_load(&actions[number].handler),
					 actions[number].wants_info };
}

/* Turns an action that the kernel has reported into the one that the program had set. */
static void hide_relay(struct sigaction *action, struct programs_action set)
{
	/*
	 * After SA_RESETHAND has removed relay(), the kernel still shows the SA_SIGINFO that we
	 * added.
	 */
	if (!set.wants_info && set.handler &&
	    (action->sa_sigaction == relay || action->sa_flags & SA_RESETHAND))
		action->sa_flags &= ~SA_SIGINFO;
	if (action->sa_sigaction == relay)
		action->sa_sigaction = set.handler;
}

static void give_back(int number)
{
	struct sigaction action;

	if (!can_defer(number) || !atomic_load(&actions[number].handler) ||
	    LIBC(sigaction)(number, NULL, &action) || action.sa_sigaction != relay)
		return;
	hide_relay(&action, programs_action(number));
	LIBC(sigaction)(number, &action, NULL);
}

void signals_give_back(void)
{
	assert_holds(RANK_PROCESS);
	atomic_store(&taken_over, false);
	for (int number = 1; number < NSIG; number++)
		give_back(number);
}

/*
 * A library that intercepts sigaction() must find its own handler in the kernel, or it cannot
 * report the program's handler as the old action.
 */
static void restore_for_interposer(int number)
{
	if (sigaction_is_interposed())
		give_back(number);
}

/*
 * Wraps a handler that has just been set without the process lock, if signals are being deferred.
 * Another thread may have started that in the meantime.
 */
static void catch_up(int number)
{
	int saved = errno;

	if (!atomic_load(&taken_over))
		return;
	process_lock();
	take_over(number);
	process_unlock();
	errno = saved;
}

int signals_set_action(int number, const struct sigaction *action, struct sigaction *old)
{
	struct programs_action previous;
	int result;

	if (!can_defer(number))
		return REAL(sigaction)(number, action, old);
	if (atomic_load(&taken_over) && !sigaction_is_interposed()) {
		process_lock();
		previous = programs_action(number);
		result =
			action ? install(number, *action, old) : LIBC(sigaction)(number, NULL, old);
		process_unlock();
	} else {
		restore_for_interposer(number);
		result = REAL(sigaction)(number, action, old);
		previous = programs_action(number);
		catch_up(number);
	}
	if (!result && old)
		hide_relay(old, previous);
	return result;
}

long signals_set_raw_action(int number, const void *action, void *old, size_t mask_size)
{
	struct kernel_action *reported = old;
	long result = unchecked_sys(SYS_rt_sigaction, number, action, old, mask_size);

	if (!can_defer(number))
		return result;
	if (!result && reported) {
		struct sigaction hidden = { .sa_sigaction = reported->handler,
					    .sa_flags = (int)reported->flags };

		hide_relay(&hidden, programs_action(number));
		reported->handler = hidden.sa_sigaction;
		reported->flags = (unsigned)hidden.sa_flags;
	}
	if (action)
		catch_up(number);
	return result;
}

sighandler_t signals_set_handler(sighandler_t (*set)(int, sighandler_t), int number,
				 sighandler_t handler)
{
	struct sigaction old;

	restore_for_interposer(number);
	old.sa_handler = set(number, handler);
	if (old.sa_sigaction == relay)
		old.sa_sigaction = atomic_load(&actions[number].handler);
	catch_up(number);
	return old.sa_handler;
}

void signals_raise_pipe(void)
{
	siginfo_t info = { .si_signo = SIGPIPE, .si_code = SI_USER };

	info.si_pid = (pid_t)sys(SYS_getpid);
	info.si_uid = (uid_t)sys(SYS_getuid);
	send_to_self(SIGPIPE, &info);
}
