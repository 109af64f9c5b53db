/* A lock private to the process. It uses no thread-local storage, so any thread may take it. */
#ifndef ACCEL_SHIM_MUTEX_H
#define ACCEL_SHIM_MUTEX_H

#include <linux/futex.h>

#include "shim/runtime/libc.h"

/* The state is MUTEX_FREE, or the holder's tag, which is even, perhaps with MUTEX_CONTENDED. */
enum mutex_state {
	MUTEX_FREE,
	MUTEX_CONTENDED,
	MUTEX_ANY_HOLDER /* the tag where nobody asks who holds it */
};

struct mutex {
	_Atomic uint32_t state;
};

static inline bool mutex_trylock_as(struct mutex *mutex, uint32_t tag)
{
	uint32_t expected = MUTEX_FREE;

	return atomic_compare_exchange_strong(&mutex->state, &expected, tag);
}

static inline bool mutex_trylock(struct mutex *mutex)
{
	return mutex_trylock_as(mutex, MUTEX_ANY_HOLDER);
}

/* Returns false after waiting for @patience in one go, unless that is NULL. */
static inline bool mutex_lock_as(struct mutex *mutex, uint32_t tag, const struct timespec *patience)
{
	if (likely(mutex_trylock_as(mutex, tag)))
		return true;
	for (;;) {
		uint32_t found = load_relaxed(&mutex->state);
		const uint32_t wanted = (found ?: tag) | MUTEX_CONTENDED;

		if (!atomic_compare_exchange_strong(&mutex->state, &found, wanted))
			continue;
		if (found == MUTEX_FREE)
			return true;
		if (sys(SYS_futex, &mutex->state, FUTEX_WAIT_PRIVATE, wanted, patience) ==
		    -ETIMEDOUT)
			return false;
	}
}

static inline bool mutex_lock_within(struct mutex *mutex, const struct timespec *patience)
{
	return mutex_lock_as(mutex, MUTEX_ANY_HOLDER, patience);
}

static inline void mutex_lock(struct mutex *mutex)
{
	mutex_lock_within(mutex, NULL);
}

static inline void mutex_unlock(struct mutex *mutex)
{
	if (unlikely(atomic_exchange(&mutex->state, MUTEX_FREE) & MUTEX_CONTENDED))
		sys(SYS_futex, &mutex->state, FUTEX_WAKE_PRIVATE, 1);
}

#endif
