/* The locks of pthreads, with the checks of common/base/lock_order.h. */
#ifndef ACCEL_RANKED_LOCKS_H
#define ACCEL_RANKED_LOCKS_H

#include <pthread.h>

#include "common/base/lock_order.h"

static inline void ranked_mutex_lock(pthread_mutex_t *mutex, enum lock_rank rank)
{
	assert_may_lock(rank);
	pthread_mutex_lock(mutex);
	note_locked(mutex, rank);
}

static inline void ranked_mutex_unlock(pthread_mutex_t *mutex)
{
	note_unlocked(mutex);
	pthread_mutex_unlock(mutex);
}

static inline void ranked_rwlock_rdlock(pthread_rwlock_t *lock, enum lock_rank rank)
{
	assert_may_lock(rank);
	pthread_rwlock_rdlock(lock);
	note_locked(lock, rank);
}

static inline void ranked_rwlock_wrlock(pthread_rwlock_t *lock, enum lock_rank rank)
{
	assert_may_lock(rank);
	pthread_rwlock_wrlock(lock);
	note_locked(lock, rank);
}

static inline void ranked_rwlock_unlock(pthread_rwlock_t *lock)
{
	note_unlocked(lock);
	pthread_rwlock_unlock(lock);
}

#endif
