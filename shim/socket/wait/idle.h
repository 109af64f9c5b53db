/*
 * Lets the idle threads of a process sleep without waking, as they would on Linux.
 *
 * A thread in a wait wakes every SESSION_CHECK_INTERVAL, to see whether acceld is still there. One
 * thread is enough for that. So threads that have waited that long are listed as idle, and only one
 * of them, the monitor, keeps waking. When its own wait ends, it wakes another to succeed it.
 *
 * Several threads may wait for one epoll set or listener, and an event would wake them all. So only
 * one of the idle threads, the leader, sleeps on that file. The others are its followers, and each
 * sleeps on a futex of its own. When the leader's wait ends, one follower takes its place.
 */
#ifndef ACCEL_SHIM_IDLE_H
#define ACCEL_SHIM_IDLE_H

#include "common/abi/arena.h"
#include "shim/files/table.h"

/* A waiting thread. It starts zeroed, on that thread's stack. */
struct waiter {
	uint64_t since; /* when it first slept in this wait, or 0 */
	struct waiter *next, **link;
	struct file *file; /* the file for which it is the leader or a follower */
	struct waiter *followers;
	_Atomic uint32_t follows;  /* true while it is a follower, which sleeps on this futex */
	_Atomic uint32_t fd_epoch; /* not 0 while it may be in ppoll(); see idle_evict() */

	/*
	 * The thread is woken through `ready_set` or, if that is 0, through the futex of
	 * `endpoint`.
	 */
	uint32_t ready_set, endpoint;
	enum ready_set_sleep how;
	_Atomic uint32_t armed; /* that futex's or ready set's word until the wake-up */
};

/*
 * Whether the thread has waited long enough to count as idle. If its last wait was a long one, it
 * counts at once. In a single-threaded process it never does.
 */
bool idle_has_begun(struct waiter *waiter, uint64_t now);

/* Makes the thread the leader for @file, or else a follower. Returns whether it is a follower. */
bool idle_follows(struct waiter *waiter, struct file *file, uint64_t now);

/*
 * Returns how many microseconds the thread may sleep, or NEVER, and lists the thread if it is idle.
 * Call it before each sleep, once the wake-up has been armed and recorded in @waiter.
 */
uint64_t idle_longest_sleep(struct waiter *waiter, uint64_t now);

/* The slow part of idle_end(). */
NOINLINE void idle_leave(struct waiter *waiter, uint64_t now);

/* Call it when the wait ends. It passes the roles of leader and monitor on to other threads. */
static inline void idle_end(struct waiter *waiter, uint64_t now)
{
	if (unlikely(waiter->since))
		idle_leave(waiter, now);
}

/*
 * Wakes the next monitor again if one is wanted. Call it after draining a doorbell, since that may
 * have swallowed the first wake-up.
 */
void idle_keep_monitor(void);

/*
 * A thread calls this just before it reads the descriptor numbers that it will sleep on, and takes
 * no lock between this and the sleep. See idle_evict().
 */
void idle_reads_fds(struct waiter *waiter);
/*
 * Wakes the idle threads, and returns once none can be sleeping on an old descriptor number, or
 * after a second. The threads that are not idle soon wake by themselves.
 *
 * ppoll() looks its numbers up again at each wake-up, and sleeps on if another file has taken one.
 * So before the shim frees a number that a thread may sleep on, it gives that file another number
 * and calls this.
 */
void idle_evict(void);

void idle_after_fork_in_child(void);

#endif
