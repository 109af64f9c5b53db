#include "shim/daemon/shared.h"

#include <linux/futex.h>

#define SPINS 64

/* How often a waiter asks whether the owner still lives. */
#define OWNER_CHECK (20 * MILLISECOND)

static bool owner_is_dead(uint32_t word)
{
	uint32_t token = word & ~LOCK_CONTENDED;

	return token != session.token &&
	       atomic_load(&session.arena->tokens[token % MAX_PROCESSES]) != token;
}

void shared_lock_wait(struct shared_lock *lock)
{
	const struct timespec interval = to_timespec(OWNER_CHECK);

	for (int spin = 0; spin < SPINS; spin++) {
		if (!load_relaxed(&lock->word) && shared_trylock(lock))
			return;
	}
	for (;;) {
		uint32_t word = atomic_load(&lock->word);

		if (!word || owner_is_dead(word)) {
			if (atomic_compare_exchange_strong(&lock->word, &word,
							   session.token | LOCK_CONTENDED))
				return;
		} else if (atomic_compare_exchange_strong(&lock->word, &word,
							  word | LOCK_CONTENDED)) {
			sys(SYS_futex, &lock->word, FUTEX_WAIT, word | LOCK_CONTENDED, &interval);
		}
	}
}

void shared_lock_wake(struct shared_lock *lock)
{
	sys(SYS_futex, &lock->word, FUTEX_WAKE, 1);
}
