#include "shim/socket/wait/sleep.h"

#include <linux/futex.h>
#include <pthread.h>

#include "shim/socket/sock.h"

static void on_cancel(void *argument)
{
	struct sleep *sleep = argument;

	idle_end(&sleep->waiter, clock_now());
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

/* Makes the sleeping system call @number, whose @arguments name self.nap as the time-out. */
static int take_nap(struct sleep *sleep, struct spin *spin, uint64_t longest, long number,
		    const long arguments[5])
{
	long result = 0;

	self.nap = to_timespec(min_of(sleep->deadline - spin->now, longest));
	/*
	 * A signal that came before this is seen below. A later one zeroes self.nap, or interrupts
	 * the sleep.
	 */
	atomic_signal_fence(memory_order_seq_cst);
	if (!call_is_interrupted(sleep->mask))
		result = cancellable(sleep, number, arguments);
	store_release(&sleep->waiter.fd_epoch, 0);
	spin->now = clock_now();
	if (session.arena)
		sockets_check_session(spin->now);
	return result == -EINTR && !load_relaxed(&self.deferred) ? -EINTR : 0;
}

/*
 * Records the program's own signal mask. A second signal that came under the wait's mask would
 * otherwise take that mask for the program's.
 */
static void note_programs_mask(uint64_t blocked)
{
	self.keep_blocked = blocked & ~load_relaxed(&self.held_back);
}

static void forget_programs_mask(void)
{
	if (!load_relaxed(&self.deferred))
		self.keep_blocked = 0;
}

static uint64_t blocked_signals(void)
{
	uint64_t blocked = 0;

	sys(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, SIGNAL_BYTES);
	return blocked;
}

static void block_only(uint64_t signals)
{
	signals |= load_relaxed(&self.deferred);
	sys(SYS_rt_sigprocmask, SIG_SETMASK, &signals, NULL, SIGNAL_BYTES);
}

int sleep_on_fds(struct sleep *sleep, struct spin *spin, struct pollfd *fds, nfds_t count,
		 uint64_t longest)
{
	const long arguments[5] = { (long)fds, (long)count, (long)&self.nap, (long)sleep->mask,
				    SIGNAL_BYTES };
	int result;

	if (sleep->mask && !load_relaxed(&self.deferred))
		note_programs_mask(blocked_signals());
	result = take_nap(sleep, spin, longest, SYS_ppoll, arguments);
	forget_programs_mask();
	return result;
}

int sleep_on_futex(struct sleep *sleep, struct spin *spin, _Atomic uint32_t *word, uint32_t value,
		   uint64_t longest)
{
	const long arguments[5] = { (long)word, FUTEX_WAIT, value, (long)&self.nap };
	uint64_t blocked;
	int result;

	if (!sleep->mask)
		return take_nap(sleep, spin, longest, SYS_futex, arguments);
	/*
	 * A futex takes no mask, but setting it beforehand is as good: a signal that comes in
	 * between is deferred, and ends the nap. Deferred signals must stay blocked throughout.
	 */
	blocked = blocked_signals();
	if (!load_relaxed(&self.deferred))
		note_programs_mask(blocked);
	block_only(sleep->mask->__val[0]);
	result = take_nap(sleep, spin, longest, SYS_futex, arguments);
	block_only(blocked);
	forget_programs_mask();
	return result;
}

bool nap_before(uint64_t deadline)
{
	assert_may_lock(RANK_READY_SET);
	self.nap = to_timespec(MILLISECOND);
	if (call_is_interrupted(NULL) || clock_now() >= deadline)
		return false;
	sys(SYS_nanosleep, &self.nap, NULL);
	sockets_check_session(clock_now());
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
