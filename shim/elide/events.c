#include "shim/elide/events.h"

#include "shim/elide/policy.h"
#include "shim/elide/views.h"

void index_forget(unsigned flags, uintptr_t start, uintptr_t end)
{
	if (!load_relaxed(&the_index.frozen))
		views_cut(start, end);
	pages_clear(flags | PAGE_LAZY, start, end);
}

static void forget_around(struct range kept, unsigned flags, uintptr_t start, uintptr_t end)
{
	if (!range_meets(kept, start, end)) {
		index_forget(flags, start, end);
		return;
	}
	index_forget(flags, start, kept.start);
	index_forget(flags, kept.end, end);
}

/*
 * Events of different threads come in any order, so the unmapping that made room for a move may be
 * read after that move. Pages that have just moved here are therefore kept: filling them will show
 * whether they are still mapped.
 */
static void unmapped(uintptr_t start, uintptr_t end)
{
	struct range spared = { max_of(start, the_index.moved.start),
				min_of(end, the_index.moved.end) };

	if (spared.start >= spared.end) {
		index_forget(PAGE_ALL_BUT_BARRED, start, end);
		return;
	}
	forget_around(spared, PAGE_ALL_BUT_BARRED, start, end);
	for_each_page_range(from, to, PAGE_ELIGIBLE, true, spared.start, spared.end)
		index_forget(PAGE_ALL_BUT_BARRED, from, to);
	pages_clear(PAGE_CANDIDATE, spared.start, spared.end);
}

static void move_range(uintptr_t start, uintptr_t end, uintptr_t distance)
{
	pages_set(PAGE_ABSENT | PAGE_LAZY, start + distance, end + distance);
	range_widen(&the_index.moved, start + distance, end + distance);
	for (struct view *view; start < end && (view = views_from(start)) && view->start < end;) {
		uintptr_t at = max_of(start, view->start);
		struct piece piece = { view_bytes(view, at), min_of(end, view->end) - at,
				       view->extent };

		if (!views_reserve_spare())
			return;
		views_add(at + distance, &piece, view->site);
		start = at + piece.length;
	}
}

static void moved(uintptr_t source, uintptr_t target, uintptr_t length)
{
	index_forget(PAGE_ALL_BUT_BARRED, target, target + length);
	pages_prepare(target, target + length);
	pages_set(PAGE_REGISTERED, target, target + length);
	for_each_page_range(from, to, PAGE_LAZY, true, source, source + length)
		move_range(from, to, target - source);
	/* With MREMAP_DONTUNMAP the source stays registered. */
	index_forget(PAGE_ALL_BUT_BARRED & ~PAGE_REGISTERED, source, source + length);
}

void event_apply(const struct uffd_msg *message)
{
	uintptr_t start = message->arg.remove.start, end = message->arg.remove.end;

	assert_holds(load_relaxed(&the_index.frozen) ? RANK_ELIDE_JOURNAL : RANK_ELIDE_INDEX);
	atomic_fetch_add(&the_index.epoch, 1);
	if (!range_meets(the_index.purging, start, end))
		policy_cost(NULL, COST_OF_EVENT);
	/* MADV_FREE may keep the pages, so only those that were absent are known to be. */
	if (message->event == UFFD_EVENT_REMOVE)
		forget_around(the_index.purging, PAGE_FILLED, start, end);
	else if (message->event == UFFD_EVENT_UNMAP)
		unmapped(start, end);
	else if (message->event == UFFD_EVENT_REMAP)
		moved(message->arg.remap.from, message->arg.remap.to, message->arg.remap.len);
}

bool event_is_in_doubt(const struct uffd_msg *message)
{
	uintptr_t target = message->arg.remap.to;

	return message->event == UFFD_EVENT_REMAP &&
	       pages_any(PAGE_REGISTERED, target, target + message->arg.remap.len);
}

/*
 * mremap() first unmaps the tail that it cuts off, which makes an event if the tail is registered.
 * Then it unmaps the source of what it has moved.
 */
bool event_correct_length(struct uffd_msg *move, const struct uffd_msg *end)
{
	uintptr_t source = move->arg.remap.from, source_end = source + move->arg.remap.len, cut = 0;

	for (const struct uffd_msg *later = move + 1; later != end; later++) {
		struct range gone = { later->arg.remove.start, later->arg.remove.end };

		if (later->event != UFFD_EVENT_UNMAP)
			continue;
		if (gone.start == source) {
			if (gone.end < source_end &&
			    (gone.end == cut || !pages_any(PAGE_REGISTERED, gone.end, source_end)))
				move->arg.remap.len = gone.end - source;
			return true;
		}
		if (gone.end == source_end)
			cut = gone.start;
	}
	return false;
}

uintptr_t event_trace_back(const struct uffd_msg *message, uintptr_t page)
{
	if (message->event != UFFD_EVENT_REMAP)
		return page >= message->arg.remove.start && page < message->arg.remove.end ? 0
											   : page;
	if (page - message->arg.remap.to < message->arg.remap.len)
		return page - message->arg.remap.to + message->arg.remap.from;
	return page - message->arg.remap.from < message->arg.remap.len ? 0 : page;
}
