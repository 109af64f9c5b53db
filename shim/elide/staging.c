#include "shim/elide/staging.h"

#include "shim/elide/index.h"
#include "shim/elide/pieces.h"

#define KEPT 64u
/* At most KEPT remainders of staging buffers are kept, with this many bytes in all. */
#define KEPT_BYTES (16 * MIB)

/* A remainder, and the program's address at which its read would go on. Under the index lock. */
static struct kept {
	uintptr_t address;
	struct piece rest;
	bool is_old; /* staging_age() has seen it */
} kept[KEPT] SPARSE;
static _Atomic size_t kept_bytes;
static unsigned next_victim;

static struct piece take_out(struct kept *entry)
{
	struct piece rest = entry->rest;

	kept_bytes -= rest.length;
	*entry = (struct kept){ 0 };
	return rest;
}

static void give_up(struct piece rest)
{
	if (!rest.extent)
		return;
	rest.extent->is_staging = false;
	if (rest.extent->size)
		extent_commit(rest.extent, (size_t)(rest.bytes - rest.extent->bytes), true);
	pieces_release(&rest, 1);
}

struct piece staging_take(uintptr_t address, size_t length, struct site *origin)
{
	/* Keep the buffer's offset in its page, because O_DIRECT depends on the alignment. */
	size_t offset = address % PAGE_BYTES;
	struct piece rest = { 0 };
	struct extent *extent;

	index_lock();
	for (struct kept *entry = kept; kept_bytes && entry != kept + KEPT; entry++) {
		/* Only our reference is left, so the program is done with that message. */
		if (entry->address && entry->rest.extent->refs == 1)
			extent_put(take_out(entry).extent);
		else if (entry->address == address && !rest.extent)
			rest = take_out(entry);
	}
	index_unlock();
	extents_sweep();
	if (rest.extent && rest.length >= length &&
	    (!rest.extent->stored.pages || extent_store->owns(rest.extent)))
		return rest;
	give_up(rest);
	extent = extent_create(offset + length, true, origin);
	return (struct piece){ extent ? extent->bytes + offset : NULL, length, extent };
}

/*
 * Tries to keep @rest. Returns what the caller must release: an evicted entry, @rest, or nothing.
 */
static struct piece keep(struct piece rest, uintptr_t address)
{
	struct kept *entry = kept;
	struct piece evicted;

	while (entry != kept + KEPT && entry->address)
		entry++;
	if (entry == kept + KEPT || kept_bytes + rest.length > KEPT_BYTES)
		entry = &kept[next_victim++ % KEPT];
	if (kept_bytes - entry->rest.length + rest.length > KEPT_BYTES)
		return rest;
	evicted = take_out(entry);
	*entry = (struct kept){ address, rest };
	kept_bytes += rest.length;
	return evicted;
}

void staging_return(struct piece staging, uintptr_t address, size_t used)
{
	struct piece rest = { staging.bytes + used, staging.length - used, staging.extent };

	if (used)
		extent_commit(rest.extent, (size_t)(rest.bytes - rest.extent->bytes), false);
	if (rest.length && rest.extent->size) {
		index_lock();
		rest = elision_runs() ? keep(rest, address + used) : rest;
		index_unlock();
	}
	give_up(rest);
}

void staging_age(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	for (struct kept *entry = kept; kept_bytes && entry != kept + KEPT; entry++) {
		struct piece rest = entry->rest;

		if (entry->is_old) {
			rest.extent->is_staging = false;
			extent_trim(rest.extent, (size_t)(rest.bytes - rest.extent->bytes));
			extent_put(take_out(entry).extent);
		} else {
			entry->is_old = entry->address && !rest.extent->stored.pages;
		}
	}
}

void staging_clear_kept(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	for (struct kept *entry = kept; kept_bytes && entry != kept + KEPT; entry++) {
		if (entry->address)
			extent_clear_rest(entry->rest.extent);
	}
}

void staging_release_kept(void)
{
	for (struct kept *entry = kept; load_relaxed(&kept_bytes) && entry != kept + KEPT;
	     entry++) {
		struct piece rest;

		index_lock();
		rest = take_out(entry);
		index_unlock();
		give_up(rest);
	}
}
