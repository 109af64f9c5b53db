/*
 * Lets the idle threads of a process sleep as they would on Linux.
 *
 * A thread in a wait wakes every SESSION_CHECK_INTERVAL, to see whether acceld is still there. One
 * thread is enough for that. So those that have waited that long are listed as idle, and only one
 * of them, the monitor, keeps waking. When its own wait ends, it wakes another to succeed it.
 *
 * Several threads may wait for one epoll set or listener, and an event would wake them all. So of
 * the idle ones only a leader sleeps on that file. The others follow it, and sleep on a futex of
 * their own until a leader's wait ends and one of them takes its place.
 */
#ifndef ACCEL_SHIM_IDLE_H
#define ACCEL_SHIM_IDLE_H

#include "common/abi/arena.h"
#include "shim/files/table.h"

/* A waiting thread. It starts zeroed, on that thread's stack. */
struct waiter {
	uint64_t since; /* its first sleep */
	struct waiter *next, **link;
	struct file *file; /* that it leads or follows for */
	struct waiter *followers;
	_Atomic uint32_t follows;  /* the futex of a follower */
	_Atomic uint32_t fd_epoch; /* not 0 while it may be in ppoll(); see idle_evict() */

	/* How it is woken: by a ready set, or if that is 0, by the futex of an endpoint. */
	uint32_t ready_set, endpoint;
	enum ready_set_sleep how;
	_Atomic uint32_t armed; /* what the futex or the ready set's `sleep` holds until then */
};

/* Whether the thread counts as idle. One does at once whose last wait was a long one. */
bool idle_has_begun(struct waiter *waiter, uint64_t now);

/* Makes the thread the leader for @file, or else a follower. Returns whether it is a follower. */
bool idle_follows(struct waiter *waiter, struct file *file, uint64_t now);

/*
 * Returns how long the thread may sleep, and lists it if it is idle. Call it before each sleep,
 * once the way to wake the thread has been armed and noted in @waiter.
 */
uint64_t idle_longest_sleep(struct waiter *waiter, uint64_t now);

NOINLINE void idle_leave(struct waiter *waiter, uint64_t now);

/* The wait is over. */
static inline void idle_end(struct waiter *waiter, uint64_t now)
{
	if (unlikely(waiter->since))
		idle_leave(waiter, now);
}

/* Call it after draining a doorbell that may have been rung for the next monitor. */
void idle_keep_monitor(void);

/*
 * ppoll() looks its numbers up again at each wake-up, and sleeps on if another file has taken one.
 * So before a number that a thread may sleep on is freed, its file is given another and
 * idle_evict() is called. That returns once no idle thread can be using an old number. The other
 * threads soon wake by themselves. A thread calls idle_reads_fds() just before it reads the numbers
 * and sleeps, and takes no lock in between.
 */
void idle_reads_fds(struct waiter *waiter);
void idle_evict(void);

void idle_after_fork_in_child(void);

#endif
