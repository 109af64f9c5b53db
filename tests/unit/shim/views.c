/* Checks elision's views and page flags, each against a plain array. */
#include <string.h>

#include "shim/elide/pages.h"
#include "shim/elide/scrub.h"
#include "shim/elide/views.h"
#include "shim/runtime/memory.h"
#include "tests/unit/rig/test.h"

#define SPACE 4096u
#define BASE ((uintptr_t)1 << 20)
#define EXTENTS 8

static struct extent extents[EXTENTS];
static bool out_of_memory;

/* What each byte shows, and when its view was last used. */
static struct {
	const uint8_t *bytes;
	struct extent *extent;
	uint32_t used;
} model[SPACE];

/* There is one thread, which counts as holding the index lock throughout. */
__attribute__((constructor)) static void hold_the_index_lock(void)
{
	note_locked(&views, RANK_ELIDE_INDEX);
}

void *map_apart(size_t size)
{
	return out_of_memory ? NULL : sparse_alloc(size);
}

void unmap_apart(void *memory, size_t size)
{
	sparse_free(memory, size);
}

void extent_retire(struct extent *extent)
{
	for (uint32_t at = 0; at < SPACE; at++)
		require(model[at].extent != extent);
}

/* The model's extents have no bytes to clear. */
void scrub_note(struct extent *extent UNUSED, const uint8_t *bytes UNUSED, size_t length UNUSED)
{
}

static void cut(uint32_t start, uint32_t end)
{
	memset(&model[start], 0, (end - start) * sizeof(*model));
	views_cut(BASE + start, BASE + end);
}

static void add(uint32_t start, uint32_t end, struct extent *extent, uint32_t offset, uint32_t now)
{
	const struct piece piece = { (const uint8_t *)BASE + offset + start, end - start, extent };

	memset(&model[start], 0, (end - start) * sizeof(*model));
	if (!views_replace(BASE + start, &piece, NULL)) {
		cut(start, end);
		require(views_reserve(1));
		views_add(BASE + start, &piece, NULL);
	}
	for (uint32_t at = start; at < end; at++)
		model[at] = (typeof(*model)){ piece.bytes + (at - start), extent, now };
}

static uint32_t last_use(const struct view *view)
{
	uint32_t used = 0;

	for (uintptr_t at = view->start; at < view->end; at++)
		used = max_of(used, model[at - BASE].used);
	return used;
}

static void check_views(void)
{
	size_t refs[EXTENTS] = { 0 }, count = 0, bytes = 0;

	for (uint32_t at = 0; at < SPACE; at++) {
		struct view *view = views_from(BASE + at);
		bool inside = view && view->start <= BASE + at;

		require(inside == !!model[at].extent);
		if (!inside)
			continue;
		require(view->extent == model[at].extent);
		require(view_bytes(view, BASE + at) == model[at].bytes);
		bytes++;
		count += view->start == BASE + at;
		refs[view->extent - extents] += view->start == BASE + at;
	}
	require(views.count == count && views.bytes == bytes);
	for (size_t i = 0; i < EXTENTS; i++)
		require(extents[i].refs == refs[i]);
}

static void run_views(uint64_t seed)
{
	for (uint32_t now = 1; now <= 400; now++) {
		uint32_t start = random_below(&seed, SPACE);
		uint32_t end = min_of(start + 1 + random_below(&seed, 2u << now % 8), SPACE);

		if (random_chance(&seed, 25))
			cut(start, end);
		else
			add(start, end, &extents[random_below(&seed, EXTENTS)],
			    random_below(&seed, 2), now);
		if (now % 16 == 0)
			check_views();
	}
	cut(0, SPACE);
	check_views();
	require(!views_oldest());
}

TEST(views_match_a_plain_array)
{
	for_each_seed(SANITIZED ? 10 : 60, run_views);
}

TEST(the_oldest_view_is_the_least_recently_used_and_a_split_keeps_its_age)
{
	for (uint32_t i = 0; i < 3; i++)
		add(100 * i, 100 * i + 50, &extents[i], 0, i + 1);
	views_use(views_from(BASE));
	cut(110, 120);
	for (const uint32_t *wanted = (const uint32_t[]){ 2, 2, 3, 1, 0 }; *wanted; wanted++) {
		struct view *oldest = views_oldest();

		assert_int_equal(last_use(oldest), *wanted);
		cut(oldest->start - BASE, oldest->end - BASE);
	}
	assert_null(views_oldest());
}

TEST(with_no_memory_a_view_is_left_whole_once_the_spares_are_gone)
{
	struct extent extent = { .refs = 1 };
	uintptr_t at = BASE + SPACE, end = at + 4 * MAX_VIEWS;
	size_t before;

	require(views_reserve(1));
	views_add(at, &(struct piece){ (const uint8_t *)BASE, end - at, &extent }, NULL);
	out_of_memory = true;
	do {
		before = views.count;
		at += 2;
		views_cut(at, at + 1);
	} while (views.count > before);
	out_of_memory = false;
	assert_true(views.count > 1);
	assert_true(views_from(at)->start < at && views_from(at)->end == end);
	views_cut(BASE, end);
	assert_int_equal(extent.refs, 1);
}

#define PAGES 700u
/* The pages lie across the border between two leaves of the page table. */
#define FIRST_PAGE (((uintptr_t)1 << 32) - 300 * PAGE_BYTES)

static void run_page_flags(uint64_t seed)
{
	uint8_t flags[PAGES] = { 0 };

	require(pages_prepare(FIRST_PAGE, FIRST_PAGE + PAGES * PAGE_BYTES));
	pages_clear(UINT8_MAX, 0, UINTPTR_MAX);
	for (int step = 0; step < 500; step++) {
		uint32_t start = random_below(&seed, PAGES * PAGE_BYTES);
		uint32_t end = min_of(start + 1 + random_below(&seed, 200 * PAGE_BYTES),
				      PAGES * PAGE_BYTES);
		uint32_t first = start / PAGE_BYTES, stop = (end - 1) / PAGE_BYTES + 1;
		unsigned one = 1u << random_below(&seed, PAGE_FLAG_COUNT);
		unsigned some = one | 1u << random_below(&seed, PAGE_FLAG_COUNT);
		bool having = random_chance(&seed, 50);
		uint32_t found = end, count = 0;

		for (uint32_t page = stop; page-- > first;) {
			bool has = (flags[page] & some) == some;

			count += has;
			found = has == having ? max_of(start, page * PAGE_BYTES) : found;
			flags[page] = having ? flags[page] | some : flags[page] & ~some;
		}
		require(pages_find(some, having, FIRST_PAGE + start, FIRST_PAGE + end) ==
			FIRST_PAGE + found);
		require(pages_count(some, FIRST_PAGE + start, FIRST_PAGE + end) == count);
		(having ? pages_set : pages_clear)(some, FIRST_PAGE + start, FIRST_PAGE + end);
	}
}

TEST(page_flags_match_a_plain_array)
{
	for_each_seed(40, run_page_flags);
}

TEST(addresses_without_room_have_no_flags)
{
	const uintptr_t far = (uintptr_t)1 << 45;

	assert_false(pages_prepare(ADDRESS_END - PAGE_BYTES, ADDRESS_END + PAGE_BYTES));
	pages_set(PAGE_LAZY, far, UINTPTR_MAX);
	assert_false(pages_any(PAGE_LAZY, far, UINTPTR_MAX));
	assert_int_equal(pages_find(PAGE_LAZY, false, far + 5, UINTPTR_MAX), far + 5);
}
