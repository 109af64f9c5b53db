/* A lock between the daemons' threads, for sections that make no system call. */
#ifndef ACCEL_SPINLOCK_H
#define ACCEL_SPINLOCK_H

#include "common/base/lock_order.h"

/* A lock records which daemon holds it, so that acceld can free the locks of a dead fast path. */
enum lock_owner {
	LOCK_FREE,
	LOCK_FAST,
	LOCK_SLOW
};

struct spinlock {
	_Atomic uint8_t owner;
};

/* The atomic step alone, without the lock checks. */
static inline bool spin_take(struct spinlock *lock, enum lock_owner owner)
{
	uint8_t expected = LOCK_FREE;

	/* Pairs with the release in spin_force_unlock(). */
	return atomic_compare_exchange_strong_explicit(&lock->owner, &expected, owner,
						       memory_order_acquire, memory_order_relaxed);
}

/* Frees the lock whoever holds it, as is needed when that was a fast path that has died. */
static inline void spin_force_unlock(struct spinlock *lock)
{
	store_release(&lock->owner, LOCK_FREE);
}

COLD void spin_wait(struct spinlock *lock, enum lock_owner owner);

static inline bool spin_trylock(struct spinlock *lock, enum lock_rank rank, enum lock_owner owner)
{
	if (!spin_take(lock, owner))
		return false;
	note_locked(lock, rank);
	return true;
}

static inline void spin_lock(struct spinlock *lock, enum lock_rank rank, enum lock_owner owner)
{
	assert_may_lock(rank);
	if (unlikely(!spin_take(lock, owner)))
		spin_wait(lock, owner);
	note_locked(lock, rank);
}

static inline void spin_unlock(struct spinlock *lock)
{
	note_unlocked(lock);
	spin_force_unlock(lock);
}

/*
 * If set, a waiter calls this while a lock stays taken, with the microseconds that it has waited.
 * It returns true once the holder is known to be dead, and the waiter then breaks the lock.
 */
extern bool (*spin_holder_is_gone)(uint64_t waited);

#endif
