/*
 * Makes a destination lazy. Pages that are absent already need only bookkeeping. The few that are
 * present get a plain copy, until there are enough of them to be worth dropping in one batch.
 */
#include "shim/elide/events.h"
#include "shim/elide/fill.h"
#include "shim/elide/mappings.h"
#include "shim/elide/pieces.h"
#include "shim/elide/procfs.h"
#include "shim/elide/purge.h"
#include "shim/elide/views.h"
#include "shim/runtime/report.h"

/* Up to one page in this many is left present, since the program may well touch it again. */
#define KEPT_DIVISOR 3
/*
 * A first drop's cost is divided by this, since the memory is likely to stay absent for many uses.
 */
#define FIRST_DROP_DISCOUNT 4
/*
 * A gap of ordinary pages is charged this many times over where the write log refers to the bytes,
 * since it is also copied onwards, and into the log. The factor exceeds the true cost. It is chosen
 * to keep nine tenths of a 512 KiB value by reference, even in short reads.
 */
#define LOGGED_GAP_FACTOR 32
#define SAMPLED_PAGES 1024u

struct placing {
	struct range bytes;
	struct range inner; /* the whole pages within `bytes` */
	struct piece *pieces;
	size_t count;
	struct site *site;
	bool dropping;
};

/* Walks the pieces in step with ascending ranges of the destination. */
struct cursor {
	const struct piece *piece;
	uintptr_t start; /* the destination address of `piece` */
};

static struct piece part_at(struct cursor *cursor, uintptr_t start, uintptr_t end)
{
	size_t skip;

	while ((skip = start - cursor->start) >= cursor->piece->length)
		cursor->start += cursor->piece++->length;
	return (struct piece){ cursor->piece->bytes + skip,
			       min_of(cursor->piece->length - skip, end - start),
			       cursor->piece->extent };
}

/* Copies the ordinary pieces into a new extent, since the program may change its own memory. */
static bool capture(struct piece *pieces, size_t count)
{
	struct extent *extent;
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += pieces[i].extent ? 0 : pieces[i].length;
	if (!length)
		return true;
	extent = extent_create(length, false, NULL);
	if (!extent)
		return false;
	extent_commit(extent, length, true);
	extent->refs = 0;
	for (size_t i = 0, at = 0; i < count; i++) {
		if (pieces[i].extent)
			continue;
		pieces[i].bytes = plain_move(extent->bytes + at, pieces[i].bytes, pieces[i].length);
		pieces[i].extent = extent;
		extent->refs++;
		at += pieces[i].length;
	}
	return true;
}

/*
 * The filled edge pages of earlier buffers pile up, and each costs a little at every use. They are
 * dropped at random, with a probability in proportion to that cost. That needs no history, and
 * comes close to the best interval. The @touched pages would fault again after a drop.
 */
static bool edges_are_worth_dropping(size_t edges, size_t touched)
{
	static _Atomic uint32_t random_state;
	uint32_t roll = load_relaxed(&random_state) + UINT32_C(0x9e3779b9);

	store_relaxed(&random_state, roll);
	return (uint64_t)roll * (COST_OF_DROP + touched * COST_OF_FAULT) >> 32 <
	       edges * COST_OF_GAP * (extents_held_in_store() ? LOGGED_GAP_FACTOR : 1);
}

static bool is_worth_dropping(struct range inner)
{
	size_t pages = (inner.end - inner.start) / PAGE_BYTES, filled, edges;
	size_t others = pages - pages_count(PAGE_ABSENT, inner.start, inner.end);

	if (likely(!others))
		return false;
	filled = pages_count(PAGE_FILLED, inner.start, inner.end);
	edges = min_of(pages_count(PAGE_FILLED | PAGE_EDGE, inner.start, inner.end), filled);
	/* A page of which nothing is known may be absent, and copying to it would fault. */
	if (filled < others)
		return true;
	return (pages + 1) * PAGE_BYTES >= settings.elide_threshold &&
	       ((filled > 1 && filled * KEPT_DIVISOR > pages) ||
		edges_are_worth_dropping(edges, filled - edges));
}

/* Estimates how many of the pages are backed by memory, from the first SAMPLED_PAGES. */
static size_t backed_pages(struct range inner, size_t pages)
{
	static uint8_t resident[SAMPLED_PAGES] SPARSE;
	size_t sampled = min_of(pages, SAMPLED_PAGES), backed = 0;

	if (procfs_resident(inner.start, sampled, resident))
		return pages;
	for (size_t i = 0; i < sampled; i++)
		backed += resident[i] & 1;
	return backed * pages / sampled;
}

/*
 * Dropping a backed page costs about as much as copying it. A page that was never backed is a gain,
 * since a copy would have had to allocate it.
 */
static void charge_drop(struct range inner, struct site *site)
{
	size_t pages = (inner.end - inner.start) / PAGE_BYTES;
	size_t absent = pages_count(PAGE_ABSENT, inner.start, inner.end);
	size_t filled = pages_count(PAGE_FILLED, inner.start, inner.end);
	size_t backed = absent + filled < pages ? backed_pages(inner, pages) : filled;
	bool first = 2 * (absent + filled) < pages;

	policy_gain(site, (pages - min_of(pages, backed + absent)) * PAGE_BYTES * BACKING_FACTOR);
	policy_cost(site, (COST_OF_DROP + backed * PAGE_BYTES) / (first ? FIRST_DROP_DISCOUNT : 1));
}

/*
 * Decides whether to drop the destination's present pages. If it sets `dropping`, it returns with
 * the layout lock held.
 */
static enum refusal plan_drop(struct placing *placing)
{
	enum refusal refusal;

	if (likely(!is_worth_dropping(placing->inner)))
		return REFUSED_NOTHING;
	mutex_lock(&the_index.layout, RANK_ELIDE_LAYOUT);
	refusal = mappings_check_pins();
	placing->dropping = !refusal;
	if (refusal) {
		mutex_unlock(&the_index.layout);
		policy_cost(placing->site, COST_OF_MAPS_SCAN);
		return refusal;
	}
	charge_drop(placing->inner, placing->site);
	return REFUSED_NOTHING;
}

/*
 * An edge page, which the range shares with other bytes, can be lazy only if it is so already.
 * Otherwise it is filled. Headers and terminators lie in such pages, so even a lazy one is filled
 * in advance once the program has touched this site's views.
 */
static void prepare_edge(struct placing *placing, uintptr_t address)
{
	if (address % PAGE_BYTES && page_has(PAGE_ABSENT, address) &&
	    (!page_has(PAGE_LAZY, address) || load_relaxed(&placing->site->touched)) &&
	    !fill_range(own_fd(&the_index.faults), PAGE_ABSENT, address, address + 1))
		pages_set(PAGE_EDGE, address, address + 1);
}

/* Adds the views, and makes the destination's absent pages lazy. It needs the index lock. */
static enum refusal install(struct placing *placing)
{
	const struct range bytes = placing->bytes, inner = placing->inner;
	struct cursor cursor = { placing->pieces, bytes.start };
	size_t gaps = (page_up(bytes.end) - page_down(bytes.start)) / PAGE_BYTES -
		      pages_count(PAGE_ABSENT, bytes.start, bytes.end);

	if (!pages_all(PAGE_ELIGIBLE, bytes.start, bytes.end) ||
	    range_meets(the_index.purging, bytes.start, bytes.end))
		return REFUSED_mapping;
	if (!crash_is_guarded())
		return REFUSED_policy;
	if (!views_reserve(placing->count + 2 * (placing->dropping ? 0 : gaps) + 8))
		return REFUSED_memory;
	prepare_edge(placing, bytes.start);
	prepare_edge(placing, bytes.end);
	if (placing->dropping) {
		pages_clear(PAGE_FILLED, inner.start, inner.end);
		pages_set(PAGE_ABSENT, inner.start, inner.end);
	}
	for_each_page_range(from, to, PAGE_ABSENT, true, inner.start, inner.end)
		pages_set(PAGE_LAZY, from, to);
	for_each_page_range(from, to, PAGE_LAZY, true, bytes.start, bytes.end) {
		struct piece first = part_at(&cursor, from, to);

		if (first.length == to - from && views_replace(from, &first, placing->site))
			continue;
		views_cut(from, to);
		while (from < to) {
			struct piece part = part_at(&cursor, from, to);

			views_add(from, &part, placing->site);
			from += part.length;
		}
	}
	return REFUSED_NOTHING;
}

static void drop(struct range inner)
{
	bool dropped = purge_begin(inner);

	/* A purge fails on locked memory. */
	if (!dropped)
		index_forget(PAGE_ABSENT | PAGE_ELIGIBLE, inner.start, inner.end);
	purge_end();
	tally(elision_drops, dropped);
	if (!dropped)
		count_refusal(REFUSED_mapping);
}

/*
 * Copies to the pages that are not lazy, and returns how many bytes. A page that has been filled
 * since the views were added just gets the same bytes again.
 */
static size_t copy_the_rest(const struct placing *placing)
{
	struct cursor cursor = { placing->pieces, placing->bytes.start };
	size_t copied = 0;

	for_each_page_range(from, to, PAGE_LAZY, false, placing->bytes.start, placing->bytes.end) {
		copied += to - from;
		if (from > placing->bytes.start && to < placing->bytes.end)
			policy_cost(placing->site, COST_OF_GAP);
		while (from < to) {
			struct piece part = part_at(&cursor, from, to);

			plain_move((void *)from, part.bytes, part.length);
			from += part.length;
		}
	}
	return copied;
}

static enum refusal place(struct placing *placing)
{
	enum refusal refusal;

	if (!crash_is_guarded() && !crash_guard())
		return REFUSED_policy;
	refusal = mappings_admit(placing->bytes.start, placing->bytes.end, placing->site);
	if (refusal || !capture(placing->pieces, placing->count))
		return refusal ?: REFUSED_memory;
	refusal = plan_drop(placing);
	if (refusal)
		return refusal;
	refusal = REFUSED_mapping;
	if (index_lock_current()) {
		refusal = install(placing);
		if (!refusal && placing->dropping)
			drop(placing->inner);
		index_unlock();
	}
	if (placing->dropping)
		mutex_unlock(&the_index.layout);
	return refusal;
}

ssize_t pieces_place(uintptr_t to, size_t length, struct piece *pieces, size_t count,
		     struct site *site)
{
	struct placing placing = { { to, to + length },
				   { page_up(to), max_of(page_up(to), page_down(to + length)) },
				   pieces,
				   count,
				   site };
	enum refusal refusal = place(&placing);

	assert_lacks(RANK_ELIDE_INDEX);
	policy_cost(site, COST_OF_CALL);
	if (!refusal)
		return (ssize_t)(length - copy_the_rest(&placing));
	count_refusal(refusal);
	return -1;
}
