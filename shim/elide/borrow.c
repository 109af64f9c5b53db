#include "shim/elide/borrow.h"

#include "shim/daemon/session.h"
#include "shim/elide/index.h"
#include "shim/elide/lifecycle.h"
#include "shim/elide/meter.h"
#include "shim/runtime/report.h"

struct site *borrow_plan(const void *address, size_t contiguous, size_t length, const void *caller)
{
	uintptr_t start = (uintptr_t)address;
	bool considered =
		!load_relaxed(&the_index.frozen) && elision_considers_input(start, length);
	struct site *site;

	assert_lacks(RANK_SOCKET);
	meter_input(length);
	if (!considered && length < settings.elide_threshold)
		return NULL;
	site = site_of(caller, SITE_INPUT);
	if (site_is_on(site)) {
		if (!considered || !elision_accepts_input(site, start, contiguous))
			return NULL;
		if (unlikely(extent_store))
			extent_store->before_borrowing();
		return site;
	}
	count_refusal(REFUSED_policy);
	policy_gain(site, length);
	policy_watch_input(site, start, contiguous);
	return NULL;
}

void intake_add(struct intake *intake, uint8_t *to, const uint8_t *bytes, size_t length)
{
	if (intake->count == PIECES || (uintptr_t)to != intake->to + intake->length) {
		intake_flush(intake);
		intake->to = (uintptr_t)to;
	}
	intake->pieces[intake->count++] = (struct piece){ bytes, length, NULL };
	intake->length += length;
}

/* Takes a reference on each piece's chunk where it can. Returns how many bytes were borrowed. */
static size_t borrow_chunks(struct intake *intake)
{
	size_t borrowed = 0;

	/* A borrowed chunk counts against the user's memory limit. */
	if (load_relaxed(&session.arena->advice.short_of_memory))
		return 0;
	index_lock();
	for (struct piece *piece = intake->pieces; piece != intake->pieces + intake->count;
	     piece++) {
		piece->extent = extent_borrow(piece, intake->consumes, intake->site);
		borrowed += piece->extent ? piece->length : 0;
	}
	index_unlock();
	return borrowed;
}

/* Makes the destination a view of the batch. Returns false if the caller must copy instead. */
static bool place(struct intake *intake)
{
	size_t borrowed, saved;
	bool absent = pages_any(PAGE_ABSENT, intake->to, intake->to + intake->length);
	ssize_t spared;

	if (intake->length < settings.elide_threshold && !absent)
		return false;
	borrowed = borrow_chunks(intake);
	/*
	 * Give up if under half was borrowed. Not if destination pages are absent: copying the rest
	 * into an extent is then cheaper than filling those pages.
	 */
	if (!absent && 2 * borrowed < intake->length) {
		count_refusal(REFUSED_memory);
		policy_cost(intake->site, COST_OF_CALL);
		return false;
	}
	spared = pieces_place(intake->to, intake->length, intake->pieces, intake->count,
			      intake->site);
	saved = (size_t)max_of(spared - (ssize_t)(intake->length - borrowed), 0);
	policy_gain(intake->site, saved);
	tally(bytes_elided, saved);
	tally(bytes_borrowed, saved);
	return spared >= 0;
}

void intake_flush(struct intake *intake)
{
	if (!intake->count)
		return;
	if (!place(intake))
		pieces_copy(intake->to, intake->pieces, intake->count);
	pieces_release(intake->pieces, intake->count);
	intake->to += intake->length;
	intake->length = intake->count = 0;
}
