/* Describes a range of the program's memory as pieces, without touching its lazy pages. */
#include "shim/elide/fill.h"
#include "shim/elide/pieces.h"
#include "shim/elide/views.h"

static struct piece ordinary(uintptr_t start, uintptr_t end)
{
	return (struct piece){ (const uint8_t *)start, end - start, NULL };
}

/* The first piece of a range of absent pages. */
static struct piece piece_at(uintptr_t start, uintptr_t end)
{
	struct view *view = page_has(PAGE_LAZY, start) ? views_from(start) : NULL;

	if (!view) {
		end = pages_find(PAGE_LAZY, true, start, min_of(end, start + ZERO_BYTES));
		return (struct piece){ zeros.bytes, end - start, &zeros };
	}
	views_use(view);
	end = pages_find(PAGE_LAZY, false, start, min_of(end, view->end));
	return (struct piece){ view_bytes(view, start), end - start, view->extent };
}

/*
 * Adds pieces from *@done on, and returns how many. It leaves room for one more piece, and *@done
 * at the first byte that it has not described.
 */
static size_t describe(struct piece *pieces, size_t room, uintptr_t *done, uintptr_t end)
{
	size_t count = 0;

	/*
	 * A page that is no longer eligible counts as ordinary: only a touch shows if it is
	 * readable.
	 */
	for_each_page_range(from, to, PAGE_ABSENT | PAGE_ELIGIBLE, true, *done, end) {
		for (; from < to; *done = from += pieces[count++].length) {
			if (count + 3 > room)
				return count;
			if (from > *done)
				pieces[count++] = ordinary(*done, from);
			pieces[count] = piece_at(from, to);
			extent_get(pieces[count].extent);
		}
	}
	return count;
}

size_t pieces_gather(struct piece *pieces, size_t room, uintptr_t start, size_t length)
{
	uintptr_t end = start + length;
	size_t count = 0;

	assert_lacks(RANK_ELIDE_INDEX);
	/*
	 * Touch both ends of the array, which must not fault under the lock. One that lies on the
	 * stack is smaller than a page.
	 */
	pieces[0].length = pieces[min_of(room, (size_t)PIECES) - 1].length = 0;
	if (end > start && pages_any(PAGE_ABSENT, start, end) && index_lock_current()) {
		count = describe(pieces, room, &start, end);
		index_unlock();
	}
	if (start != end || !count)
		pieces[count++] = ordinary(start, end);
	return count;
}

void pieces_release(struct piece *pieces, size_t count)
{
	assert_lacks(RANK_ELIDE_INDEX);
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
