/* A lock private to the process. It uses no thread-local storage, so any thread may take it. */
#ifndef ACCEL_SHIM_MUTEX_H
#define ACCEL_SHIM_MUTEX_H

#include <linux/futex.h>

#include "shim/runtime/libc.h"

enum mutex_state {
	MUTEX_FREE,
	MUTEX_TAKEN,
	MUTEX_CONTENDED
};

struct mutex {
	_Atomic uint32_t state;
};

static inline bool mutex_trylock(struct mutex *mutex)
{
	uint32_t expected = MUTEX_FREE;

	return atomic_compare_exchange_strong(&mutex->state, &expected, MUTEX_TAKEN);
}

/* Returns false after waiting for @patience in one go, unless that is NULL. */
static inline bool mutex_lock_within(struct mutex *mutex, const struct timespec *patience)
{
	if (likely(mutex_trylock(mutex)))
		return true;
	while (atomic_exchange(&mutex->state, MUTEX_CONTENDED) != MUTEX_FREE) {
		if (sys(SYS_futex, &mutex->state, FUTEX_WAIT_PRIVATE, MUTEX_CONTENDED, patience) ==
		    -ETIMEDOUT)
			return false;
	}
	return true;
}

static inline void mutex_lock(struct mutex *mutex)
{
	mutex_lock_within(mutex, NULL);
}

static inline void mutex_unlock(struct mutex *mutex)
{
	if (unlikely(atomic_exchange(&mutex->state, MUTEX_FREE) == MUTEX_CONTENDED))
		sys(SYS_futex, &mutex->state, FUTEX_WAKE_PRIVATE, 1);
}

#endif
