/*
 * The lock over the views, the marks and the extents' counts.
 *
 * The fault thread holds it from reading an event until it has applied it, and needs it to serve a
 * fault. So its holder must never wait for that thread: it touches none of the program's memory,
 * and neither unmaps nor purges any.
 */
#ifndef ACCEL_SHIM_INDEX_H
#define ACCEL_SHIM_INDEX_H

#include "shim/elide/crash.h"
#include "shim/elide/pages.h"
#include "shim/files/own.h"
#include "shim/runtime/mutex.h"

struct range {
	uintptr_t start, end;
};

static inline bool range_meets(struct range range, uintptr_t start, uintptr_t end)
{
	return range.start < end && start < range.end;
}

static inline void range_widen(struct range *range, uintptr_t start, uintptr_t end)
{
	range->start = range->end ? min_of(range->start, start) : start;
	range->end = max_of(range->end, end);
}

struct index {
	struct mutex lock;
	/* Over examining, registering and dropping mappings, and starting and stopping. */
	struct mutex layout;
	/* The userfaultfd, as the program's threads reach it. Only the fault thread reads it. */
	struct own_fd faults;
	pid_t owner; /* the process whose memory it stands for */
	/* Goes up whenever a present page may become absent. */
	_Atomic uint32_t epoch;
	/* A fork has the lock, and only marks may change (journal.c). */
	_Atomic bool frozen;

	/* Being purged (purge.h). */
	struct range purging;
	bool purging_has_waiters;
	/* Around the views that mremap() has moved, until the fault thread has filled them. */
	struct range moved;
};

extern struct index the_index;

/* For the program's threads, inside a call (call.h). */
void index_lock(void);
/* Returns false after waiting for @patience, unless that is NULL. */
bool index_lock_within(const struct timespec *timeout);
/* Also makes sure that no event is on its way. Returns false, without the lock, if one stays so. */
bool index_lock_current(void);

/* Lets in the signals that have waited for this thread to be done with the lock. */
static inline void index_leave(void)
{
	self.has_index = false;
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(load_relaxed(&self.postponed)))
		crash_deliver_postponed();
}

static inline void index_unlock(void)
{
	mutex_unlock(&the_index.lock);
	index_leave();
}

static inline bool index_is_ours(void)
{
	return the_index.owner == sys(SYS_getpid);
}

/* Makes the stack that the lock's holder and its signals may use present. */
void index_prepare_stack(void);

/* Lets the threads run that an operation on the userfaultfd waits for. */
void index_yield(unsigned attempt);

/* Whether a hook may look for lazy pages. The shim's own calls, and those during a fork, do not. */
static inline bool may_elide(void)
{
	return !self.depth && !load_relaxed(&the_index.frozen);
}

#endif
