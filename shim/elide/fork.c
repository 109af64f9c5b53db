/*
 * A child inherits the views and the extents, but its absent pages would read as zeros. So before
 * any of the program's code runs in it, it gets a userfaultfd and a fault thread of its own.
 */
#include <sys/mman.h>

#include "shim/elide/events.h"
#include "shim/elide/extent_pool.h"
#include "shim/elide/faults.h"
#include "shim/elide/lifecycle.h"
#include "shim/elide/mappings.h"
#include "shim/elide/meter.h"
#include "shim/elide/views.h"
#include "shim/runtime/report.h"

/*
 * Takes the index lock when no event is pending, since the child would never get that event. If
 * events keep being applied, it goes ahead. If none is, it waits for up to a second, since on a
 * busy machine the fault thread may not have run yet.
 */
static void lock_after_events(void)
{
	uint32_t epoch = load_relaxed(&the_index.epoch);
	uint64_t deadline = clock_now() + SECOND;

	while (!index_lock_current()) {
		if (epoch != load_relaxed(&the_index.epoch) || clock_now() > deadline) {
			index_lock();
			return;
		}
	}
}

void elide_lock_layout(void)
{
	assert_holds(RANK_PROCESS);
	mutex_lock(&the_index.layout, RANK_ELIDE_LAYOUT);
}

void elide_unlock_layout(void)
{
	assert_holds(RANK_PROCESS);
	mutex_unlock(&the_index.layout);
}

/* Starting and stopping need the process lock, so elision_runs() cannot change across the fork. */
void elide_before_fork(void)
{
	assert_holds(RANK_ELIDE_LAYOUT);
	assert_holds(RANK_PROCESS);
	if (elision_runs()) {
		lock_after_events();
		journal_open();
	} else {
		mutex_lock(&the_index.lock, RANK_ELIDE_INDEX);
	}
	extents_before_fork();
}

void elide_after_fork_in_parent(void)
{
	assert_holds(RANK_ELIDE_LAYOUT);
	assert_holds(RANK_PROCESS);
	if (elision_runs())
		journal_close(false);
	index_unlock();
}

/*
 * Fills the child's lazy pages. Nothing is registered, so plain stores will do. A range is skipped
 * if it cannot be populated, since another thread may have been unmapping it.
 */
static void fill_without_userfaultfd(void)
{
	for (struct view *view = views_from(0); view; view = view->next[0]) {
		for_each_page_range(from, to, PAGE_LAZY, true, view->start, view->end) {
			uintptr_t start = page_down(from);

			if (sys(SYS_madvise, start, page_up(to) - start, MADV_POPULATE_WRITE))
				continue;
			plain_move((void *)from, view_bytes(view, from), to - from);
			tally(bytes_materialized, to - from);
		}
	}
	index_forget(PAGE_ALL_BUT_BARRED, 0, ADDRESS_END);
	the_index.moved = (struct range){ 0 };
}

static bool keep_eliding_in_child(void)
{
	return load_relaxed(&views.count) && !userfaultfd_open() &&
	       mappings_inherit(own_fd(&the_index.faults)) &&
	       fault_thread_start(own_fd(&the_index.faults));
}

void elide_after_fork_in_child(void)
{
	assert_holds(RANK_ELIDE_LAYOUT);
	assert_holds(RANK_PROCESS);
	meter_after_fork_in_child();
	if (elision_runs()) {
		journal_close(true);
		/* The inherited userfaultfd still acts on the parent's memory. */
		own_close(&the_index.faults);
		if (!keep_eliding_in_child()) {
			userfaultfd_close();
			fill_without_userfaultfd();
			extent_pool_trim();
		}
	}
	index_unlock();
}

bool elide_hold_forks(const void *address, size_t length)
{
	uintptr_t start = (uintptr_t)address;

	if (self.depth || !pages_any(PAGE_LAZY, start, start + length))
		return false;
	call_enter();
	mutex_lock(&the_index.layout, RANK_ELIDE_LAYOUT);
	return true;
}

bool elide_before_purge(const void *address, size_t length)
{
	if (!self.depth) {
		call_enter();
		index_lock();
		index_unlock();
		call_leave();
	}
	return elide_hold_forks(address, length);
}

void elide_release_forks(void)
{
	mutex_unlock(&the_index.layout);
	extents_sweep();
	call_leave();
}
