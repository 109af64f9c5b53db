#include "shim/elide/purge.h"

#include <sys/mman.h>

#include "shim/elide/events.h"
#include "shim/elide/extent.h"
#include "shim/elide/fill.h"
#include "shim/elide/policy.h"

/* How much of the stack around a hook's frame its own work may use. */
#define NEAR_STACK ((uintptr_t)32 * KIB)

bool purge_begin(struct range pages)
{
	long error;

	assert_holds(RANK_ELIDE_INDEX);
	assert_holds(RANK_ELIDE_LAYOUT);
	the_index.purging = pages;
	atomic_fetch_add(&the_index.epoch, 1);
	/*
	 * Not index_unlock(), which delivers signals: a handler that touched these pages would
	 * deadlock.
	 */
	mutex_unlock(&the_index.lock);
	error = sys(SYS_madvise, pages.start, pages.end - pages.start, MADV_DONTNEED);
	/* Not index_lock(): it touches the stack above us, where the pages may lie. */
	mutex_lock(&the_index.lock, RANK_ELIDE_INDEX);
	return !error;
}

void purge_end(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	assert_holds(RANK_ELIDE_LAYOUT);
	if (the_index.purging_has_waiters)
		wake_faults(own_fd(&the_index.faults), the_index.purging);
	the_index.purging = (struct range){ 0 };
	the_index.purging_has_waiters = false;
}

/* If the purge fails half-way, the caller repeats it, and its events bring the index up to date. */
static bool purge(struct range pages)
{
	bool done;

	if (!index_lock_current())
		return false;
	done = pages_all(PAGE_ELIGIBLE, pages.start, pages.end) && purge_begin(pages);
	policy_cost(NULL, COST_OF_EVENT);
	if (done) {
		index_forget(PAGE_FILLED, pages.start, pages.end);
		for_each_page_range(from, to, PAGE_ELIGIBLE, true, pages.start, pages.end)
			pages_set(PAGE_ABSENT, from, to);
	}
	purge_end();
	index_unlock();
	return done;
}

bool elide_purge(void *address, size_t length)
{
	struct range pages = { (uintptr_t)address, page_up((uintptr_t)address + length) };
	uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
	bool done;

	if (!may_elide() || range_meets(pages, frame - NEAR_STACK, frame + NEAR_STACK) ||
	    pages.start % PAGE_BYTES || pages.start >= pages.end ||
	    !pages_all(PAGE_ELIGIBLE, pages.start, pages.end))
		return false;
	call_enter();
	mutex_lock(&the_index.layout, RANK_ELIDE_LAYOUT);
	done = purge(pages);
	mutex_unlock(&the_index.layout);
	extents_sweep();
	call_leave();
	return done;
}
