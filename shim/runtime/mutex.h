/*
 * A futex-based lock that is private to the process. It calls nothing in libc, so the shim's helper
 * threads may take it too. Each acquisition names the lock's rank (common/base/lock_order.h).
 */
#ifndef ACCEL_SHIM_MUTEX_H
#define ACCEL_SHIM_MUTEX_H

#include <linux/futex.h>

#include "common/base/lock_order.h"
#include "shim/runtime/libc.h"

/*
 * A mutex's state is MUTEX_FREE or its holder's tag, which is an even number other than zero. Only
 * the process lock needs to know its holder, and gives each thread a tag of its own (lock.c).
 */
enum mutex_state {
	MUTEX_FREE = 0,
	MUTEX_CONTENDED = 1, /* added to the tag if a thread may be asleep on the mutex */
	MUTEX_ANY_HOLDER = 2 /* the tag on every other mutex */
};

struct mutex {
	_Atomic uint32_t state;
};

static inline bool mutex_trylock_as(struct mutex *mutex, enum lock_rank rank, uint32_t tag)
{
	uint32_t expected = MUTEX_FREE;

	if (!atomic_compare_exchange_strong(&mutex->state, &expected, tag))
		return false;
	note_locked(mutex, rank);
	return true;
}

static inline bool mutex_trylock(struct mutex *mutex, enum lock_rank rank)
{
	return mutex_trylock_as(mutex, rank, MUTEX_ANY_HOLDER);
}

/*
 * Takes the mutex as @tag. Returns false if one sleep lasts for all of @timeout: a wake-up starts
 * that time again. With a NULL @timeout it waits for ever.
 */
static inline bool mutex_lock_as(struct mutex *mutex, enum lock_rank rank, uint32_t tag,
				 const struct timespec *timeout)
{
	if (!timeout)
		assert_may_lock(rank);
	if (likely(mutex_trylock_as(mutex, rank, tag)))
		return true;
	for (;;) {
		uint32_t found = load_relaxed(&mutex->state);
		/* Other threads may still be asleep, so a free mutex is taken as contended too. */
		const uint32_t wanted = (found ?: tag) | MUTEX_CONTENDED;

		if (!atomic_compare_exchange_strong(&mutex->state, &found, wanted))
			continue;
		if (found == MUTEX_FREE) {
			note_locked(mutex, rank);
			return true;
		}
		if (sys(SYS_futex, &mutex->state, FUTEX_WAIT_PRIVATE, wanted, timeout) ==
		    -ETIMEDOUT)
			return false;
	}
}

static inline bool mutex_lock_within(struct mutex *mutex, enum lock_rank rank,
				     const struct timespec *timeout)
{
	return mutex_lock_as(mutex, rank, MUTEX_ANY_HOLDER, timeout);
}

static inline void mutex_lock(struct mutex *mutex, enum lock_rank rank)
{
	mutex_lock_within(mutex, rank, NULL);
}

static inline void mutex_unlock(struct mutex *mutex)
{
	note_unlocked(mutex);
	if (unlikely(atomic_exchange(&mutex->state, MUTEX_FREE) & MUTEX_CONTENDED))
		sys(SYS_futex, &mutex->state, FUTEX_WAKE_PRIVATE, 1);
}

#endif
