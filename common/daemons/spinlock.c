#include "common/daemons/spinlock.h"

#include <sched.h>

/* A waiter spins SPINS times, yields YIELDS times, and then sleeps NAP microseconds at a time. */
#define SPINS 200
#define YIELDS 4
#define NAP 20

bool (*spin_holder_is_gone)(uint64_t waited);

void spin_wait(struct spinlock *lock, enum lock_owner owner)
{
	const struct timespec nap = to_timespec(NAP);
	uint64_t start = clock_now();

	for (uint64_t tries = 0; !spin_take(lock, owner); tries++) {
		if (tries < SPINS)
			continue;
		/*
		 * Spinning has not helped, so the holder has been preempted, perhaps by this
		 * thread.
		 */
		if (tries < SPINS + YIELDS)
			sched_yield();
		else if (spin_holder_is_gone && spin_holder_is_gone(clock_now() - start))
			spin_force_unlock(lock);
		else
			nanosleep(&nap, NULL);
	}
}
