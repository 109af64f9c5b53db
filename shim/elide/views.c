#include "shim/elide/views.h"

#include "shim/elide/scrub.h"
#include "shim/runtime/memory.h"

/* Views that are kept in reserve for faults and events, which cannot be refused. */
#define SPARE_VIEWS 512u

struct view_totals views;

static struct view head = { .older = &head, .newer = &head };
static unsigned levels = 1;
static uint32_t random_state = 1;

static struct view *unused, *fresh, *fresh_end;
static size_t capacity;

static void add_total(_Atomic size_t *total, size_t amount)
{
	store_relaxed(total, load_relaxed(total) + amount);
}

static bool has_room(size_t count)
{
	return capacity - load_relaxed(&views.count) >= count;
}

static void recycle(struct view *view)
{
	view->next[0] = unused;
	unused = view;
}

static struct view *take_view(void)
{
	struct view *view = unused;

	if (!view)
		return fresh++;
	unused = view->next[0];
	return view;
}

bool views_reserve(size_t count)
{
	size_t more = max_of(capacity, 2 * (count + SPARE_VIEWS));
	struct view *block;

	assert_holds(RANK_ELIDE_INDEX);
	if (likely(has_room(count + SPARE_VIEWS)))
		return true;
	block = map_apart(more * sizeof(*block));
	if (!block)
		return false;
	while (fresh != fresh_end)
		recycle(fresh++);
	fresh = block;
	fresh_end = block + more;
	capacity += more;
	return true;
}

bool views_reserve_spare(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	return views_reserve(1) || has_room(1);
}

/* At each level, the last view that ends at or before @address. */
static void find_path(uintptr_t address, struct view *path[VIEW_LEVELS])
{
	struct view *at = &head;

	for (unsigned level = levels; level--;) {
		while (at->next[level] && at->next[level]->end <= address)
			at = at->next[level];
		path[level] = at;
	}
}

struct view *views_from(uintptr_t address)
{
	struct view *path[VIEW_LEVELS] = { &head };

	find_path(address, path);
	return path[0]->next[0];
}

struct view *views_oldest(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	return head.newer == &head ? NULL : head.newer;
}

static void lru_remove(struct view *view)
{
	view->older->newer = view->newer;
	view->newer->older = view->older;
}

static void lru_insert(struct view *view, struct view *older)
{
	view->older = older;
	view->newer = older->newer;
	older->newer = view->newer->older = view;
}

void views_use(struct view *view)
{
	assert_holds(RANK_ELIDE_INDEX);
	lru_remove(view);
	lru_insert(view, head.older);
}

static void link_sibling(struct view *view, struct view **link)
{
	view->sibling = *link;
	view->sibling_link = link;
	if (view->sibling)
		view->sibling->sibling_link = &view->sibling;
	*link = view;
}

static void join_extent(struct view *view)
{
	struct extent *extent = view->extent;

	/*
	 * With its first view, all of an extent becomes stale: some bytes may have been copied and
	 * get no view, and its last page may hold an earlier extent's bytes.
	 */
	if (!extent->view_count++ && extent->room)
		scrub_note(extent, extent->bytes, extent->room);
	link_sibling(view, &extent->views);
	extent_get(extent);
}

/* The view is about to stop showing this range. */
static void hide(const struct view *view, uintptr_t start, uintptr_t end)
{
	scrub_note(view->extent, view_bytes(view, start), end - start);
}

static void leave_extent(struct view *view)
{
	hide(view, view->start, view->end);
	*view->sibling_link = view->sibling;
	if (view->sibling)
		view->sibling->sibling_link = view->sibling_link;
	view->extent->view_count--;
	extent_put(view->extent);
}

static struct view *merge(struct view *one, struct view *other)
{
	struct view *first, **tail = &first;

	while (one && other) {
		struct view **least =
			one->start + one->shift <= other->start + other->shift ? &one : &other;

		*tail = *least;
		tail = &(*least)->sibling;
		*least = *tail;
	}
	*tail = one ?: other;
	return first;
}

/* A bottom-up merge sort. runs[i] is empty, or a sorted list of 2^i views. */
void views_sort_of(struct extent *extent)
{
	struct view *runs[32] = { NULL }, *sorted = NULL, **link = &extent->views;

	assert_holds(RANK_ELIDE_INDEX);
	for (struct view *view = extent->views, *next; view; view = next) {
		struct view **run = runs;

		next = view->sibling;
		view->sibling = NULL;
		for (; *run; *run++ = NULL)
			view = merge(*run, view);
		*run = view;
	}
	for (size_t i = 0; i < ARRAY_SIZE(runs); i++)
		sorted = merge(runs[i], sorted);
	for (*link = sorted; *link; link = &(*link)->sibling)
		(*link)->sibling_link = link;
}

/* A random height in the skip list. One view in four reaches each next level. */
static unsigned roll_height(void)
{
	random_state ^= random_state << 13;
	random_state ^= random_state >> 17;
	random_state ^= random_state << 5;
	return min_of(1 + (unsigned)__builtin_ctz(random_state) / 2,
		      min_of(levels + 1, VIEW_LEVELS + 0u));
}

static void insert(struct view *path[VIEW_LEVELS], const struct view *model, struct view *older)
{
	struct view *view = take_view();
	unsigned height = roll_height();

	__builtin_memcpy(view, model, offsetof(struct view, older));
	if (height > levels)
		path[levels++] = &head;
	for (unsigned level = 0; level < height; level++) {
		view->next[level] = path[level]->next[level];
		path[level]->next[level] = view;
	}
	lru_insert(view, older);
	join_extent(view);
	add_total(&views.count, 1);
	add_total(&views.bytes, view->end - view->start);
}

static void erase(struct view *path[VIEW_LEVELS], struct view *view)
{
	for (unsigned level = 0; level < levels && path[level]->next[level] == view; level++)
		path[level]->next[level] = view->next[level];
	while (levels > 1 && !head.next[levels - 1])
		levels--;
	lru_remove(view);
	leave_extent(view);
	add_total(&views.count, -1);
	add_total(&views.bytes, view->start - view->end);
	recycle(view);
}

void views_cut(uintptr_t start, uintptr_t end)
{
	struct view *path[VIEW_LEVELS] = { &head }, *view;

	assert_holds(RANK_ELIDE_INDEX);
	if (start >= end)
		return;
	find_path(start, path);
	view = path[0]->next[0];
	if (view && view->start < start) {
		struct view rest = *view;

		if (rest.end > end && !views_reserve_spare())
			return;
		hide(view, start, min_of(end, view->end));
		add_total(&views.bytes, start - view->end);
		view->end = start;
		find_path(start, path);
		rest.start = end;
		if (rest.end > end)
			insert(path, &rest, view);
	}
	while ((view = path[0]->next[0]) && view->end <= end)
		erase(path, view);
	if (view && view->start < end) {
		hide(view, view->start, end);
		add_total(&views.bytes, view->start - end);
		view->start = end;
	}
}

bool views_replace(uintptr_t start, const struct piece *piece, struct site *site)
{
	struct view *view = views_from(start);

	assert_holds(RANK_ELIDE_INDEX);
	if (!view || view->start != start || view->end != start + piece->length)
		return false;
	/* The piece's own reference keeps its extent, should that be the same. */
	leave_extent(view);
	view->extent = piece->extent;
	join_extent(view);
	view->shift = (uintptr_t)piece->bytes - start;
	view->site = site;
	views_use(view);
	return true;
}

void views_add(uintptr_t start, const struct piece *piece, struct site *site)
{
	struct view model, *path[VIEW_LEVELS] = { &head }, *before;

	assert_holds(RANK_ELIDE_INDEX);
	model.start = start;
	model.end = start + piece->length;
	model.shift = (uintptr_t)piece->bytes - start;
	model.extent = piece->extent;
	model.site = site;
	find_path(start, path);
	before = path[0];
	if (before->end == start && before->extent == model.extent &&
	    before->shift == model.shift && before->site == site) {
		before->end = model.end;
		add_total(&views.bytes, piece->length);
		views_use(before);
	} else {
		insert(path, &model, head.older);
	}
}
