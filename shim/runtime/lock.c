#include "shim/runtime/lock.h"

#include <limits.h>

#include "shim/runtime/call.h"
#include "shim/runtime/mutex.h"

#define LONGEST_RESERVATION SECOND

static struct mutex mutex;
static uint64_t holds; /* how often it has been taken */

/* See process_lock_reserve(). The reservation changes only under the mutex. */
static struct {
	struct thread *_Atomic owner;
	uint64_t until;
	uint32_t has_waiters; /* a futex, on which the waiters sleep */
} reservation;

/*
 * The tag that marks this thread as the mutex's holder. A vfork child shares the thread-local
 * storage, and so the tag, of the thread that made it.
 */
static uint32_t own_tag(void)
{
	static _Atomic uint32_t last_tag;
	static _Thread_local uint32_t tag;

	while (unlikely(!tag))
		tag = atomic_fetch_add(&last_tag, 2) + 2;
	return tag;
}

static void take_mutex(void)
{
	mutex_lock_as(&mutex, RANK_PROCESS, own_tag(), NULL);
	holds++;
}

uint64_t process_lock_holds(void)
{
	assert_holds(RANK_PROCESS);
	return holds;
}

static void end_reservation(void)
{
	store_relaxed(&reservation.owner, NULL);
	if (!reservation.has_waiters)
		return;
	reservation.has_waiters = false;
	sys(SYS_futex, &reservation.has_waiters, FUTEX_WAKE_PRIVATE, INT_MAX);
}

/* Called with the mutex. Releases it for as long as another thread's reservation lasts. */
COLD static void wait_out_reservation(void)
{
	while (load_relaxed(&reservation.owner) && load_relaxed(&reservation.owner) != &self) {
		uint64_t now = clock_now();
		struct timespec rest;

		if (now >= reservation.until) {
			end_reservation();
			return;
		}
		rest = to_timespec(reservation.until - now);
		reservation.has_waiters = true;
		mutex_unlock(&mutex);
		sys(SYS_futex, &reservation.has_waiters, FUTEX_WAIT_PRIVATE, true, &rest);
		take_mutex();
	}
}

void process_lock_past_reservation(void)
{
	call_enter();
	if (!self.lock_depth++)
		take_mutex();
}

void process_lock(void)
{
	process_lock_past_reservation();
	if (unlikely(load_relaxed(&reservation.owner)) && self.lock_depth == 1)
		wait_out_reservation();
}

void process_unlock(void)
{
	if (!--self.lock_depth)
		mutex_unlock(&mutex);
	call_leave();
}

void process_lock_inherit(void)
{
	call_enter();
	if (self.lock_depth++)
		return;
	/* The child shared this thread's record of locks, and may have died in changing it. */
	forget_held_locks();
	if ((atomic_load(&mutex.state) & ~(uint32_t)MUTEX_CONTENDED) == own_tag())
		note_locked(&mutex, RANK_PROCESS);
	else
		take_mutex();
	/*
	 * The child may have died between releasing the mutex and waking a waiter. This makes our
	 * own release wake one.
	 */
	atomic_fetch_or(&mutex.state, MUTEX_CONTENDED);
	wait_out_reservation();
}

void process_lock_reserve(void)
{
	process_lock();
	store_relaxed(&reservation.owner, &self);
	reservation.until = clock_now() + LONGEST_RESERVATION;
	process_unlock();
}

bool process_lock_is_reserved(void)
{
	return load_relaxed(&reservation.owner) == &self;
}

void process_lock_unreserve(void)
{
	if (!process_lock_is_reserved())
		return;
	process_lock();
	end_reservation();
	process_unlock();
}
