#include "shim/elide/fill.h"
#include "shim/elide/pieces.h"
#include "shim/elide/views.h"

static struct piece ordinary(uintptr_t start, uintptr_t end)
{
	return (struct piece){ (const uint8_t *)start, end - start, NULL };
}

/* Leaves room for one more piece, and *@done at the first byte that it has not described. */
static size_t describe(struct piece *pieces, size_t room, uintptr_t *done, uintptr_t end)
{
	size_t count = 0;

	/* Only a touch can tell what a page does that is no longer eligible. */
	for_each_run(from, to, PAGE_LAZY | PAGE_ELIGIBLE, true, *done, end) {
		for (struct view *view = views_from(from); view && view->start < to;
		     view = view->next[0]) {
			uintptr_t start = max_of(from, view->start);

			if (count + 3 > room)
				return count;
			if (start > *done)
				pieces[count++] = ordinary(*done, start);
			*done = min_of(to, view->end);
			pieces[count++] = (struct piece){ view_bytes(view, start), *done - start,
							  view->extent };
			extent_get(view->extent);
			views_use(view);
		}
	}
	return count;
}

size_t pieces_gather(struct piece *pieces, size_t room, uintptr_t start, size_t length)
{
	uintptr_t end = start + length;
	size_t count = 0;

	/* An array on the stack is smaller than a page, and must not fault under the lock. */
	pieces[0].length = pieces[min_of(room, (size_t)PIECES) - 1].length = 0;
	if (end > start && pages_any(PAGE_LAZY, start, end) && index_lock_current()) {
		count = describe(pieces, room, &start, end);
		index_unlock();
	}
	if (start != end || !count)
		pieces[count++] = ordinary(start, end);
	return count;
}

void pieces_release(struct piece *pieces, size_t count)
{
	index_lock();
	for (size_t i = 0; i < count; i++) {
		if (pieces[i].extent)
			extent_put(pieces[i].extent);
	}
	index_unlock();
	extents_sweep();
}

void pieces_copy(uintptr_t to, const struct piece *pieces, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += pieces[i].length;
	make_ordinary(PAGE_ABSENT, to, to + length, false);
	for (size_t i = 0; i < count; to += pieces[i++].length)
		plain_move((void *)to, pieces[i].bytes, pieces[i].length);
}
