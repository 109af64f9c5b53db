/*
 * The index is all that elision records about the program's memory: the views, the page flags and
 * the extents' reference counts. One lock protects it.
 *
 * The fault thread holds the lock from reading an event until it has applied it, and needs it to
 * serve a fault. So a holder must never wait for that thread: it touches none of the program's
 * memory, and neither unmaps nor purges any. To purge is to discard pages with madvise(). To drop
 * pages is to purge them so that they can become lazy.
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
	/*
	 * The layout lock, for examining and registering mappings, dropping pages, and starting and
	 * stopping elision.
	 */
	struct mutex layout;
	/* The userfaultfd, as the program's threads reach it. Only the fault thread reads it. */
	struct own_fd faults;
	pid_t owner; /* the process whose memory `faults` acts on */
	/* Goes up whenever a present page may become absent. */
	_Atomic uint32_t epoch;
	/* A fork holds the lock, and only page flags may change (journal.c). */
	_Atomic bool frozen;

	/*
	 * The range that the shim is purging (purge.h), and whether a fault there waits for the
	 * end.
	 */
	struct range purging;
	bool purging_has_waiters;
	/* Covers the views that mremap() has moved, until the fault thread has filled them. */
	struct range moved;
};

extern struct index the_index;

/* For the program's threads, inside a call (call.h). */
void index_lock(void);
/* Returns false if the lock is not free within @timeout. NULL means no time-out. */
bool index_lock_within(const struct timespec *timeout);
/*
 * Takes the lock at a moment when no event is pending, so that the index matches the address space.
 * Returns false, without the lock, if several tries find no such moment.
 */
bool index_lock_current(void);

/* Delivers the signals that were postponed while this thread held or waited for the lock. */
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

/* Faults in the stack that this thread and its signal handlers may use while it holds the lock. */
void index_prepare_stack(void);

/* Yields or sleeps before a retry, so that the threads with pending events can run. */
void index_yield(unsigned attempt);

/* Whether a hook may look for lazy pages. The shim's own calls, and those during a fork, do not. */
static inline bool may_elide(void)
{
	return !self.depth && !load_relaxed(&the_index.frozen);
}

#endif
