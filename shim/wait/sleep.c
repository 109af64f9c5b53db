#include "shim/wait/sleep.h"

#include <linux/futex.h>
#include <pthread.h>

#include "shim/daemon/session.h"
#include "shim/pin/pin.h"

bool spin_step(struct spin *spin)
{
	uint64_t before = spin->now;

	if (!spin->until) {
		pin_on_wait(spin->now);
		spin->until = patience_begin(&self.patience, before);
	}
	if (before >= spin->until) {
		spin_end(spin, false);
		return false;
	}
	sys(SYS_sched_yield);
	spin->now = clock_now();
	spin->yielded = true;
	patience_yielded(&self.patience, before, spin->now);
	return true;
}

static void on_cancel(void *argument)
{
	struct sleep *sleep = argument;

	sleep->abandon(sleep);
	if (self.held)
		file_leave(self.held);
	else
		call_leave();
}

/* A cancellation point, made as libc makes its own. */
static long cancellable(struct sleep *sleep, long number, const long arguments[5])
{
	long result;
	int type;

	pthread_cleanup_push(on_cancel, sleep);
	/* NOLINTNEXTLINE(cert-pos47-c): only the system call runs that way. */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
	result = raw_syscall(number, arguments[0], arguments[1], arguments[2], arguments[3],
			     arguments[4], 0);
	pthread_setcanceltype(type, NULL);
	pthread_cleanup_pop(false);
	return result;
}

static int take_nap(struct sleep *sleep, struct spin *spin, uint64_t longest, long number,
		    const long arguments[5])
{
	long result = 0;

	longest = min_of(longest, SESSION_CHECK_INTERVAL);
	self.nap = to_timespec(min_of(sleep->deadline - spin->now, longest));
	/* A signal before this is seen here. One after it zeroes the nap, or interrupts it. */
	atomic_signal_fence(memory_order_seq_cst);
	if (!call_is_interrupted(sleep->mask))
		result = cancellable(sleep, number, arguments);
	spin->now = clock_now();
	if (session.arena)
		session_check(spin->now);
	return result == -EINTR && !load_relaxed(&self.deferred) ? -EINTR : 0;
}

int sleep_on_fds(struct sleep *sleep, struct spin *spin, struct pollfd *fds, nfds_t count,
		 uint64_t longest)
{
	const long arguments[5] = { (long)fds, (long)count, (long)&self.nap, (long)sleep->mask,
				    SIGNAL_BYTES };

	/* A second signal under that mask would take it for the program's own. */
	if (sleep->mask && !load_relaxed(&self.deferred)) {
		uint64_t blocked = 0;

		sys(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, SIGNAL_BYTES);
		self.keep_blocked = blocked & ~load_relaxed(&self.held_back);
	}
	int result = take_nap(sleep, spin, longest, SYS_ppoll, arguments);

	if (!load_relaxed(&self.deferred))
		self.keep_blocked = 0;
	return result;
}

int sleep_on_futex(struct sleep *sleep, struct spin *spin, _Atomic uint32_t *word, uint32_t value)
{
	const long arguments[5] = { (long)word, FUTEX_WAIT, value, (long)&self.nap };

	return take_nap(sleep, spin, NEVER, SYS_futex, arguments);
}

bool nap_before(uint64_t deadline)
{
	self.nap = to_timespec(MILLISECOND);
	if (call_is_interrupted(NULL) || clock_now() >= deadline)
		return false;
	sys(SYS_nanosleep, &self.nap, NULL);
	session_check(clock_now());
	return true;
}

bool admit_signals(const sigset_t *mask)
{
	struct timespec no_wait = { 0, 0 };

	if (!mask || sys(SYS_ppoll, NULL, 0, &no_wait, mask, SIGNAL_BYTES) != -EINTR)
		return false;
	signals_run_noted();
	return true;
}
