/* A lock between the daemons' threads, for sections that make no system call. */
#ifndef ACCEL_SPINLOCK_H
#define ACCEL_SPINLOCK_H

#include "common/base/base.h"

/* A lock records which daemon holds it, so that acceld can free the locks of a dead fast path. */
enum lock_owner {
	LOCK_FREE,
	LOCK_FAST,
	LOCK_SLOW
};

struct spinlock {
	_Atomic uint8_t owner;
};

static inline bool spin_trylock(struct spinlock *lock, enum lock_owner owner)
{
	uint8_t expected = LOCK_FREE;

	/* Pairs with the release in spin_unlock(). */
	return atomic_compare_exchange_strong_explicit(&lock->owner, &expected, owner,
						       memory_order_acquire, memory_order_relaxed);
}

static inline void spin_unlock(struct spinlock *lock)
{
	store_release(&lock->owner, LOCK_FREE);
}

COLD void spin_wait(struct spinlock *lock, enum lock_owner owner);

static inline void spin_lock(struct spinlock *lock, enum lock_owner owner)
{
	if (unlikely(!spin_trylock(lock, owner)))
		spin_wait(lock, owner);
}

/*
 * If set, a waiter calls this while a lock stays taken, with the microseconds that it has waited.
 * It returns true once the holder is known to be dead, and the waiter then breaks the lock.
 */
extern bool (*spin_holder_is_gone)(uint64_t waited);

#endif
