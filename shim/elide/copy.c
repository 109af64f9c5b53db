/* memmove() where either side may be lazy. */
#include <string.h>

#include "shim/elide/fill.h"
#include "shim/elide/mappings.h"
#include "shim/elide/meter.h"
#include "shim/elide/pieces.h"
#include "shim/runtime/report.h"

/* A long copy goes in steps of about this size, which end on page boundaries of the destination. */
#define STEP ((uintptr_t)MIB)

LAZY_POINTER(, plain_move, LIBC(memmove), void *, (void *to, const void *from, size_t length),
	     (to, from, length))

/* Credits the bytes that a copy has saved to the call sites that read them in. */
static void credit_origins(const struct piece *pieces, size_t count, size_t saved)
{
	for (size_t i = 0; i < count && saved; i++) {
		size_t credit = pieces[i].extent->origin ? min_of(saved, pieces[i].length) : 0;

		policy_gain(pieces[i].extent->origin, credit);
		saved -= credit;
	}
}

/*
 * For such a destination it is cheaper to copy even ordinary bytes into an extent than to have the
 * kernel allocate the pages.
 */
static bool is_mostly_absent(uintptr_t start, size_t length)
{
	return 2 * pages_count(PAGE_ABSENT, start, start + length) * PAGE_BYTES > length;
}

/* Makes @to a view of the pieces, if that pays and is allowed. Returns whether it did. */
static bool try_lazily(uintptr_t to, uintptr_t from, size_t length, struct piece *pieces,
		       size_t count, struct site *site)
{
	size_t lazy = 0, saved;
	ssize_t spared;

	for (size_t i = 0; i < count; i++)
		lazy += pieces[i].extent ? pieces[i].length : 0;
	if (2 * lazy < length && !is_mostly_absent(to, length))
		return false;
	if (!policy_is_active())
		return false;
	if (!collect_has_room()) {
		count_refusal(REFUSED_memory);
		return false;
	}
	if (!site_is_on(site)) {
		policy_gain(site, lazy);
		count_refusal(REFUSED_policy);
		return false;
	}
	spared = pieces_place(to, length, pieces, count, site);
	if (spared < 0)
		return false;
	saved = (size_t)max_of(spared - (ssize_t)(length - lazy), 0);
	tally(bytes_elided, saved);
	policy_gain(site, saved);
	if (!is_shift(to, from, length) && meter_covers_copy(saved))
		credit_origins(pieces, count, saved);
	return true;
}

static bool overlap(uintptr_t to, uintptr_t from, size_t length)
{
	return range_meets((struct range){ to, to + length }, from, from + length);
}

static void move_step(uintptr_t to, uintptr_t from, size_t length, bool large, const void *caller)
{
	struct piece pieces[PIECES];
	size_t count = pieces_gather(pieces, PIECES, from, length);
	bool done = (large || pages_any(PAGE_ABSENT, to, to + length)) &&
		    try_lazily(to, from, length, pieces, count, site_of(caller, SITE_COPY));

	if (!done && !overlap(to, from, length)) {
		pieces_copy(to, pieces, count);
	} else if (!done) {
		make_ordinary(PAGE_ABSENT, min_of(to, from), max_of(to, from) + length, false);
		plain_move((void *)to, (void *)from, length);
	}
	pieces_release(pieces, count);
}

static void move(uintptr_t to, uintptr_t from, size_t length, const void *caller)
{
	bool backwards = to > from && to < from + length,
	     large = length >= settings.elide_threshold;

	collect(false);
	for (size_t left = length, step; left; left -= step) {
		size_t at = backwards ? left : length - left;

		step = backwards ? STEP + (to + at) % PAGE_BYTES : STEP - (to + at) % PAGE_BYTES;
		if (left < step + STEP / 4)
			step = left;
		at -= backwards ? step : 0;
		move_step(to + at, from + at, step, large, caller);
	}
}

/*
 * Whether both ranges are known to be valid memory, so that the copy may run inside the shim. A
 * copy that faults on a bad address must do so outside, where the program's handler may longjmp().
 */
static bool is_safe(uintptr_t to, uintptr_t from, size_t length, const void *caller)
{
	enum refusal refusal;
	struct site *site;

	if (likely(pages_all(PAGE_ELIGIBLE, from, from + length) &&
		   pages_all(PAGE_ELIGIBLE, to, to + length)))
		return true;
	if (length < settings.elide_threshold || !pages_any(PAGE_LAZY, from, from + length))
		return false;
	site = site_of(caller, SITE_COPY);
	if (!site_is_on(site))
		return false;
	refusal =
		mappings_admit(from, from + length, site) ?: mappings_admit(to, to + length, site);
	if (refusal)
		count_refusal(refusal);
	return !refusal;
}

/*
 * Copies from lazy pages without filling them. The destination may be invalid, so this runs outside
 * call_enter(). If a handler jumps away, the clean-up of output_begin() releases the pieces.
 */
static void read_out(uintptr_t to, uintptr_t from, size_t length)
{
	struct output output;
	struct iovec source = { (void *)from, length };

	if (overlap(to, from, length) || !output_begin(&output, -1, &source, 1)) {
		plain_move((void *)to, (void *)from, length);
		return;
	}
	for (size_t i = 0; i < output.count; to += output.iov[i++].iov_len)
		plain_move((void *)to, output.iov[i].iov_base, output.iov[i].iov_len);
	output_finish(&output, 0);
}

void *elide_move(void *destination, const void *source, size_t length, const void *caller)
{
	uintptr_t to = (uintptr_t)destination, from = (uintptr_t)source;
	bool lazy, safe;

	if (!may_elide() || length >= ADDRESS_END || to == from)
		return plain_move(destination, source, length);
	lazy = elision_runs() && pages_any(PAGE_LAZY, from, from + length);
	if (!lazy && length >= settings.elide_threshold)
		policy_watch_copy(to, from, length);
	if (!lazy && !(elision_runs() && pages_any(PAGE_ABSENT, to, to + length)))
		return plain_move(destination, source, length);

	call_enter();
	safe = is_safe(to, from, length, caller);
	if (safe)
		move(to, from, length, caller);
	else
		make_ordinary(PAGE_ABSENT, to, to + length, false);
	call_leave();
	if (!safe)
		read_out(to, from, length);
	return destination;
}
