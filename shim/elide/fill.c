#include "shim/elide/fill.h"

#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common/abi/arena.h"
#include "shim/elide/events.h"
#include "shim/elide/extent_pool.h"
#include "shim/elide/policy.h"
#include "shim/elide/staging.h"
#include "shim/elide/views.h"
#include "shim/runtime/report.h"

/* Extents may hold this much more than their views show, plus a sixteenth of what those show. */
#define SLACK (16 * MIB)
/* One call collects no more, so that the program never stalls for long. */
#define COLLECT_BYTES (4 * MIB)
#define COLLECT_VIEWS 128u

/*
 * Copies to absent pages, or maps the zero page if @from is NULL. Returns the bytes done, which may
 * be fewer than @length, or a negative errno.
 */
static long copy_pages(int fd, uintptr_t to, const uint8_t *from, size_t length)
{
	/* After a fork that the shim has not seen, the descriptor stands for the parent's memory.
	 */
	if (!index_is_ours())
		return -EBADF;
	for (;; length = page_down(length / 2)) {
		struct uffdio_copy copy = { .dst = to, .src = (uintptr_t)from, .len = length };
		struct uffdio_zeropage zero = { .range = { to, length } };
		long error = from ? sys(SYS_ioctl, fd, UFFDIO_COPY, &copy)
				  : sys(SYS_ioctl, fd, UFFDIO_ZEROPAGE, &zero);
		long done = from ? copy.copy : zero.zeropage;

		/* With ENOENT, the range may span two mappings. */
		if (error != -ENOENT || length == PAGE_BYTES)
			return done > 0 ? done : error;
	}
}

/* A buffer for a page that is assembled from several views. It is cleared after each use. */
static _Alignas(CACHE_LINE) uint8_t assembly[PAGE_BYTES] SPARSE;

static void done_with(const uint8_t *bytes)
{
	if (bytes == assembly)
		memset(assembly, 0, sizeof(assembly));
}

/*
 * Returns the bytes for the page at @source, and cuts *@length down to the whole pages that are
 * contiguous there. Pass the result to done_with() afterwards.
 */
static const uint8_t *contents(uintptr_t source, size_t *length)
{
	struct view *view = page_has(PAGE_LAZY, source) ? views_from(source) : NULL;
	uintptr_t end = source + PAGE_BYTES;

	if (view && view->start <= source && view->end >= end) {
		*length = min_of(*length, page_down(view->end) - source);
		return view_bytes(view, source);
	}
	*length = PAGE_BYTES;
	memset(assembly, 0, sizeof(assembly));
	for (; view && view->start < end; view = view->next[0]) {
		uintptr_t start = max_of(view->start, source);

		plain_move(assembly + (start - source), view_bytes(view, start),
			   min_of(view->end, end) - start);
	}
	return assembly;
}

int fill_page_as(int fd, uintptr_t page, uintptr_t source)
{
	size_t length = PAGE_BYTES;
	const uint8_t *bytes = contents(source, &length);
	long done = copy_pages(fd, page, bytes, PAGE_BYTES);

	done_with(bytes);
	return (int)min_of(done, 0);
}

int fill_with_zeros(int fd, uintptr_t start, uintptr_t end)
{
	return (int)min_of(copy_pages(fd, start, NULL, end - start), 0);
}

void fill_record(uintptr_t start, uintptr_t end)
{
	size_t lazy = pages_count(PAGE_LAZY, start, end) * PAGE_BYTES;
	struct view *view = lazy ? views_from(start) : NULL;

	/*
	 * Only lazy pages are charged for their allocation. Pages of zeros have mostly been purged
	 * by the program, which would have had to allocate them again anyway.
	 */
	policy_cost(view ? view->site : NULL, COST_OF_FILL + (end - start) + BACKING_FACTOR * lazy);
	tally(bytes_materialized, lazy);
	if (lazy)
		index_forget(PAGE_ABSENT, start, end);
	pages_clear(PAGE_ABSENT | PAGE_EDGE, start, end);
	pages_set(PAGE_FILLED, start, end);
	/* During a fork only page flags may change, or the child could inherit half of a purge. */
	if (!load_relaxed(&the_index.frozen))
		extent_pool_shrink_by(end - start);
}

void wake_faults(int fd, struct range range)
{
	struct uffdio_range pages = { range.start, range.end - range.start };

	if (range.end)
		sys(SYS_ioctl, fd, UFFDIO_WAKE, &pages);
}

/* The pages are all absent. */
static int fill_absent_range(int fd, uintptr_t start, uintptr_t end)
{
	while (start < end) {
		bool lazy = page_has(PAGE_LAZY, start);
		size_t length = pages_find(PAGE_LAZY, !lazy, start, end) - start;
		const uint8_t *bytes = lazy ? contents(start, &length) : zeros.bytes;
		long done = copy_pages(fd, start, bytes, min_of(length, ZERO_BYTES));

		/* A page that mremap() has just taken away gives EAGAIN only at a second try. */
		if (done == -ENOENT)
			done = copy_pages(fd, start, bytes, PAGE_BYTES);
		done_with(bytes);
		if (done == -EEXIST || done == -ENOENT)
			done = PAGE_BYTES;
		if (done < 0)
			return (int)done;
		fill_record(start, start + (size_t)done);
		start += (size_t)done;
	}
	return 0;
}

int fill_range(int fd, unsigned flag, uintptr_t start, uintptr_t end)
{
	assert_holds(RANK_ELIDE_INDEX);
	start = page_down(start);
	end = page_up(end);
	if (range_meets(the_index.purging, start, end))
		return -EAGAIN;
	for_each_page_range(from, to, flag, true, start, end) {
		int error = fill_absent_range(fd, from, to);

		if (error)
			return error;
	}
	return 0;
}

void make_ordinary(unsigned flag, uintptr_t start, uintptr_t end, bool insist)
{
	assert_lacks(RANK_ELIDE_INDEX);
	for (unsigned attempt = 0; pages_any(flag, start, end); attempt++) {
		int error;

		index_lock();
		error = fill_range(own_fd(&the_index.faults), flag, start, end);
		index_unlock();
		if (!error || !insist)
			return;
		if (error != -EAGAIN)
			break;
		index_yield(attempt);
	}
	/*
	 * Our descriptor fails, as it does once the program has closed it. The fault thread has its
	 * own, so fault the pages in.
	 */
	for_each_page_range(from, to, flag, true, page_down(start), page_up(end))
		sys(SYS_madvise, from, to - from, MADV_POPULATE_READ);
}

/* Whether more than @eighths of any limit is used. */
static bool is_over(size_t eighths)
{
	size_t shown = load_relaxed(&views.bytes), held = extents_held();

	return held > settings.elide_memory / 8 * eighths ||
	       held > shown + extents_held_in_store() + (shown / 16 + SLACK) / 8 * eighths ||
	       load_relaxed(&views.count) > MAX_VIEWS / 8 * eighths;
}

bool collect_has_room(void)
{
	return !is_over(8);
}

static bool wants_collection(void)
{
	return is_over(7) || extents_borrowed() > MAX_LENT_CHUNKS / 8 * 7;
}

void collect(bool anyway)
{
	size_t bytes = 0;
	struct view *view;

	assert_lacks(RANK_ELIDE_INDEX);
	if (likely(!anyway && !wants_collection()))
		return;
	staging_release_kept();
	index_lock();
	for (unsigned done = 0; done < COLLECT_VIEWS && bytes < COLLECT_BYTES &&
				(view = views_oldest()) && (anyway || wants_collection());
	     done++) {
		uintptr_t start = view->start, end = min_of(view->end, start + COLLECT_BYTES);

		if (fill_range(own_fd(&the_index.faults), PAGE_LAZY, start, end))
			break;
		views_cut(start, end);
		bytes += end - start;
	}
	index_unlock();
	tally(bytes_collected, bytes);
}
