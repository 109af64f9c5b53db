#include "shim/elide/scrub.h"

#include <string.h>

#include "shim/elide/elide.h"
#include "shim/elide/extent_pool.h"
#include "shim/elide/index.h"
#include "shim/elide/staging.h"
#include "shim/elide/views.h"
#include "shim/runtime/settings.h"

/*
 * A program that touches each message, or sleeps before each, must lose next to nothing. So each
 * kind of clearing may take one part in this many of the time, and this long in one go.
 */
#define TIME_DIVISOR 200
#define BURST (20 * MILLISECOND)

/* Rate limits. Each microsecond of clearing moves `paid_until` on by TIME_DIVISOR microseconds. */
static struct budget {
	_Atomic uint64_t paid_until;
} after_touches, before_sleeps;

/* The program has called explicit_bzero() on elided bytes. */
static _Atomic bool program_wipes;

/* The extents that have a stale range. */
static struct extent *queue;
static bool is_touching;

void scrub_note(struct extent *extent, const uint8_t *bytes, size_t length)
{
	struct stale *stale = &extent->stale;

	assert_holds(RANK_ELIDE_INDEX);
	if (!extent->may_clear)
		return;
	if (stale->link) {
		stale->start = min_of(stale->start, (uintptr_t)bytes);
		stale->end = max_of(stale->end, (uintptr_t)bytes + length);
		return;
	}
	*stale = (struct stale){ (uintptr_t)bytes, (uintptr_t)bytes + length, queue, &queue };
	if (queue)
		queue->stale.link = &stale->next;
	queue = extent;
}

static void leave_queue(struct extent *extent)
{
	struct stale *stale = &extent->stale;

	*stale->link = stale->next;
	if (stale->next)
		stale->next->stale.link = stale->link;
	stale->link = NULL;
}

static void clear(uintptr_t start, uintptr_t end)
{
	if (start < end)
		memset((void *)start, 0, end - start);
}

/* Clears the stale range up to @end, around what the views show. */
static void clear_gaps(struct extent *extent, uintptr_t end)
{
	uintptr_t at = extent->stale.start;

	if (at >= end)
		return;
	views_sort_of(extent);
	for (struct view *view = extent->views; view && at < end; view = view->sibling) {
		clear(at, min_of(view->start + view->shift, end));
		at = max_of(at, view->end + view->shift);
	}
	clear(at, end);
}

/* Clears what it can of the extent's stale range, and returns whether nothing is left to do. */
static bool scrub(struct extent *extent)
{
	struct stale *stale = &extent->stale;
	uintptr_t used_end = (uintptr_t)extent->bytes + extent->size;

	/* A transfer in progress holds a piece, which may refer to any of the bytes. */
	if (extent->refs > extent->view_count + extent->is_staging)
		return false;
	if (!extent->bytes) {
		if (!extent_is_chunk_ours_alone(extent))
			return false;
		clear_gaps(extent, stale->end);
		return true;
	}
	clear_gaps(extent, min_of(stale->end, used_end));
	/* The kernel may be writing to the rest of a staging buffer. */
	stale->start = max_of(stale->start, used_end);
	return !extent->is_staging;
}

void scrub_retire(struct extent *extent)
{
	assert_holds(RANK_ELIDE_INDEX);
	if (!extent->stale.link)
		return;
	/*
	 * A chunk is about to go back to the daemons, so clear it now. The extent pool's pages can
	 * wait.
	 */
	if (is_touching && !extent->bytes && extent->may_clear)
		scrub(extent);
	leave_queue(extent);
}

void scrub_live_extents(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	for (struct extent *extent = queue, *next; extent; extent = next) {
		next = extent->stale.next;
		if (!extent->may_clear || scrub(extent))
			leave_queue(extent);
	}
}

static void scrub_everything(void)
{
	scrub_live_extents();
	staging_clear_kept();
	extent_pool_clear_free();
}

void scrub_before_touch(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	is_touching = true;
}

/*
 * This thread's CPU time in microseconds. Elapsed time would also count the thread that a fill has
 * woken, if that runs on the same CPU.
 */
static uint64_t cpu_time(void)
{
	struct timespec time = { 0 };

	sys(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &time);
	return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec / 1000;
}

static bool can_afford(const struct budget *budget)
{
	return load_relaxed(&budget->paid_until) <= clock_now() + BURST * TIME_DIVISOR;
}

/* Charges @budget for the work done since cpu_time() returned @began. */
static void charge(struct budget *budget, uint64_t began)
{
	store_relaxed(&budget->paid_until, max_of(load_relaxed(&budget->paid_until), clock_now()) +
						   (cpu_time() - began) * TIME_DIVISOR);
}

void scrub_after_touch(void)
{
	uint64_t began;

	assert_holds(RANK_ELIDE_INDEX);
	is_touching = false;
	if (!can_afford(&after_touches))
		return;
	began = cpu_time();
	scrub_everything();
	charge(&after_touches, began);
}

bool scrub_may_clear_before_sleep(void)
{
	return load_relaxed(&program_wipes) || can_afford(&before_sleeps);
}

void scrub_before_sleep(const struct piece *staging, size_t count)
{
	uint64_t began = cpu_time();

	index_lock();
	for (size_t i = 0; i < count; i++) {
		if (staging[i].extent)
			extent_clear_rest(staging[i].extent);
	}
	index_unlock();
	charge(&before_sleeps, began);
}

void elide_wipe(void *bytes, size_t length)
{
	uintptr_t start = (uintptr_t)bytes;
	/* A key or a password is too small to have been elided, unless it lies in a lazy page. */
	bool may_have_copies =
		may_elide() &&
		pages_any(length < settings.elide_threshold ? PAGE_LAZY : PAGE_REGISTERED, start,
			  start + length);

	REAL(explicit_bzero)(bytes, length);
	if (!may_have_copies)
		return;
	store_relaxed(&program_wipes, true);
	call_enter();
	index_lock();
	scrub_everything();
	index_unlock();
	call_leave();
}
