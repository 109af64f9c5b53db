#include "shim/daemon/shared.h"

#include <linux/futex.h>
#include <poll.h>

/* Tries to take a lock before a waiter sleeps. */
#define SPINS 64

/* How often a waiter asks whether the owner still lives. */
#define OWNER_CHECK (20 * MILLISECOND)

/* A zombie counts as ended, since the parent that would reap it may be waiting for the lock. */
static bool has_ended(pid_t pid)
{
	struct timespec no_wait = { 0, 0 };
	struct pollfd process = { .events = POLLIN };
	bool ended;

	if (pid <= 0 || !session_knows_pids())
		return false;
	process.fd = (int)sys(SYS_pidfd_open, pid, 0);
	if (process.fd < 0)
		return sys(SYS_kill, pid, 0) == -ESRCH;
	ended = sys(SYS_ppoll, &process, 1, &no_wait) > 0;
	sys(SYS_close, process.fd);
	return ended;
}

bool other_holders_have_ended(uint32_t id)
{
	struct arena *arena = session.arena;
	uint32_t slots = arena_reach_holders();

	for (uint32_t slot = 0; slot < slots; slot++) {
		if (atomic_load(&arena->tokens[slot]) &&
		    atomic_load(&arena->holders[slot].endpoints[id / 64]) & bit_of(id) &&
		    !has_ended(atomic_load(&arena->pids[slot])))
			return false;
	}
	return slots;
}

/*
 * acceld withdraws the token of a dead process. But no acceld may be running, so once the lock is
 * @overdue this asks the kernel too.
 */
static bool owner_is_dead(uint32_t word, bool overdue)
{
	uint32_t signature = word & ~LOCK_CONTENDED, slot = signature % MAX_PROCESSES;

	if (signature == session.signature)
		return false;
	if (signature & SIGNED_BY_PID)
		return overdue && has_ended((pid_t)(signature & ~SIGNED_BY_ACCELD));
	return atomic_load(&session.arena->tokens[slot]) != signature ||
	       (overdue && has_ended(atomic_load(&session.arena->pids[slot])));
}

void shared_lock_wait(struct shared_lock *lock)
{
	const struct timespec interval = to_timespec(OWNER_CHECK);
	bool overdue = false;

	for (int spin = 0; spin < SPINS; spin++) {
		if (!load_relaxed(&lock->word) && shared_lock_take(lock))
			return;
	}
	for (;;) {
		uint32_t word = atomic_load(&lock->word);

		if (!word || owner_is_dead(word, overdue)) {
			if (atomic_compare_exchange_strong(&lock->word, &word,
							   session.signature | LOCK_CONTENDED))
				return;
		} else if (atomic_compare_exchange_strong(&lock->word, &word,
							  word | LOCK_CONTENDED)) {
			overdue = sys(SYS_futex, &lock->word, FUTEX_WAIT, word | LOCK_CONTENDED,
				      &interval) == -ETIMEDOUT;
		}
	}
}

void shared_lock_wake(struct shared_lock *lock)
{
	sys(SYS_futex, &lock->word, FUTEX_WAKE, 1);
}
