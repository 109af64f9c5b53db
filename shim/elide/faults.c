/* What the fault thread does. It has no thread-local storage, and calls no allocator. */
#include "shim/elide/faults.h"

#include <poll.h>
#include <sys/ioctl.h>

#include "shim/elide/events.h"
#include "shim/elide/extent_pool.h"
#include "shim/elide/fill.h"
#include "shim/elide/mappings.h"
#include "shim/elide/policy.h"
#include "shim/elide/scrub.h"
#include "shim/elide/staging.h"
#include "shim/elide/views.h"
#include "shim/runtime/report.h"

#define BATCH 32
/* The most messages that are read ahead of a move that is in doubt. */
#define MOST_MESSAGES 4096

/*
 * Read-ahead: a fault next to the range that was last filled gets four times as many bytes, up to
 * this. The last range is remembered for each of STREAMS sequential access patterns.
 */
#define MOST_AHEAD ((uintptr_t)512 * KIB)
#define STREAMS 8

/* A first touch maps the zero page this far ahead, which costs no memory and saves later faults. */
#define ZEROS_AHEAD ((uintptr_t)512 * KIB)

/* While the thread waits for the index lock, it checks every 200 us whether a fork holds it. */
static const struct timespec fork_check_interval = { 0, 200 * 1000 };

/* Unused memory is aged once a second. It goes back to the kernel after at most four periods. */
static const struct timespec ageing_period = { 1, 0 };

static struct range streams[STREAMS];

/* Covers the faults that were read and not served. Their threads are woken, and fault again. */
static struct range deferred;

/*
 * The page whose purge stops the thread, or 0 once that has happened. With a flag instead, the
 * thread could end before it has read the purge's event.
 */
static uintptr_t stop_page;

size_t faults_read(int fd, struct uffd_msg *messages, size_t room)
{
	return (size_t)max_of(sys(SYS_read, fd, messages, room * sizeof(*messages)), 0) /
	       sizeof(*messages);
}

bool no_event_is_pending(int fd)
{
	struct uffdio_zeropage nothing = { 0 };

	return sys(SYS_ioctl, fd, UFFDIO_ZEROPAGE, &nothing) == -EINVAL;
}

/* Reads on until the length of @move is sure, and returns the new number of messages. */
static size_t read_ahead(int fd, struct uffd_msg *messages, size_t count, struct uffd_msg *move)
{
	for (unsigned attempt = 0; !event_correct_length(move, messages + count); attempt++) {
		if (count == MOST_MESSAGES || no_event_is_pending(fd))
			break;
		index_yield(attempt);
		count += faults_read(fd, messages + count, MOST_MESSAGES - count);
	}
	return count;
}

/* Applies the events that are waiting, and leaves the pages of the faults in @pages. */
static size_t take_messages(int fd, uintptr_t pages[BATCH])
{
	static struct uffd_msg messages[MOST_MESSAGES] SPARSE;
	size_t count = faults_read(fd, messages, BATCH), faults = 0;

	for (size_t i = 0; i < count; i++) {
		uintptr_t page = page_down(messages[i].arg.pagefault.address);

		if (event_is_in_doubt(&messages[i]))
			count = read_ahead(fd, messages, count, &messages[i]);
		if (messages[i].event == UFFD_EVENT_PAGEFAULT && faults < BATCH)
			pages[faults++] = page;
		else if (messages[i].event == UFFD_EVENT_PAGEFAULT)
			range_widen(&deferred, page, page + PAGE_BYTES);
		else if (messages[i].event == UFFD_EVENT_REMOVE &&
			 messages[i].arg.remove.start == stop_page)
			stop_page = 0;
		else
			event_apply(&messages[i]);
	}
	return faults;
}

/*
 * Waits a little after EAGAIN. The kernel fills no page until each pending event has been read, and
 * the thread that caused it has run again. Faults that are read meanwhile are deferred.
 */
static void await_pending_events(int fd, unsigned attempt)
{
	uintptr_t pages[BATCH];
	size_t count = take_messages(fd, pages);

	for (size_t i = 0; i < count; i++)
		range_widen(&deferred, pages[i], pages[i] + PAGE_BYTES);
	index_yield(attempt);
}

/* The stream that @page continues, upwards or downwards, or else an empty one. */
static struct range *stream_for(uintptr_t page)
{
	static unsigned next;

	for (struct range *stream = streams; stream != streams + STREAMS; stream++) {
		if (stream->end == page || stream->start == page + PAGE_BYTES)
			return stream;
	}
	streams[++next % STREAMS] = (struct range){ 0 };
	return &streams[next % STREAMS];
}

/* Cuts the range short of a purge in progress, which relies on its pages staying absent. */
static uintptr_t stop_before_purging(uintptr_t page, uintptr_t end)
{
	return range_meets(the_index.purging, page, end) ? the_index.purging.start : end;
}

/* Whether @page is of the kind @flag: PAGE_LAZY, or PAGE_ABSENT for a page of zeros. */
static bool is_alike(unsigned flag, uintptr_t page)
{
	return page_has(flag, page) && (flag == PAGE_LAZY || !page_has(PAGE_LAZY, page)) &&
	       !range_meets(the_index.purging, page, page + 1);
}

/*
 * The range to fill: @page, and the next pages of its kind in the stream's direction. That may be
 * downwards, as in memmove().
 */
static struct range window_for(const struct range *stream, unsigned flag, uintptr_t page)
{
	uintptr_t size = min_of(4 * (stream->end - stream->start), MOST_AHEAD);
	struct range window = { page, page + PAGE_BYTES };

	while (window.end - window.start < size) {
		if (page == stream->end && is_alike(flag, window.end))
			window.end += PAGE_BYTES;
		else if (page != stream->end && is_alike(flag, window.start - PAGE_BYTES))
			window.start -= PAGE_BYTES;
		else
			break;
	}
	return window;
}

static int serve_absent(int fd, uintptr_t page)
{
	unsigned flag = page_has(PAGE_LAZY, page) ? PAGE_LAZY : PAGE_ABSENT;
	struct view *view = flag == PAGE_LAZY ? views_from(page) : NULL;
	struct site *site = view ? view->site : NULL;
	struct range *stream = stream_for(page), window = window_for(stream, flag, page);
	int error;

	if (view)
		scrub_before_touch();
	error = fill_range(fd, flag, window.start, window.end);
	if (view)
		scrub_after_touch();
	if (error == -EAGAIN)
		return error;
	*stream = window;
	if (site)
		store_relaxed(&site->touched, true);
	policy_cost(site, COST_OF_FAULT);
	return error;
}

/* Maps zero pages below @page, and returns where they start. */
static uintptr_t zeros_behind(int fd, uintptr_t page)
{
	for (uintptr_t size = min_of(ZEROS_AHEAD, page); size >= PAGE_BYTES; size /= 2) {
		uintptr_t start = page_up(page - size);

		if (pages_all(PAGE_REGISTERED, start, page) &&
		    !pages_any(PAGE_ABSENT, start, page) &&
		    !range_meets(the_index.purging, start, page) &&
		    !fill_with_zeros(fd, start, page))
			return start;
	}
	return page;
}

/*
 * Serves a fault on a page that the program has never used. libc's memcpy() runs backwards at some
 * alignments, so such faults may come in either order.
 */
static int serve_first_touch(int fd, uintptr_t page)
{
	struct range *stream = stream_for(page);
	uintptr_t start = stream->start == page + PAGE_BYTES ? zeros_behind(fd, page) : page;
	uintptr_t end =
		pages_find(PAGE_ABSENT, true, page, stop_before_purging(page, page + ZEROS_AHEAD));
	int error;

	/* Beyond what was examined, the mapping may be another one. */
	end = pages_find(PAGE_REGISTERED, false, page + PAGE_BYTES, end);
	error = fill_with_zeros(fd, page, end);
	if (error == -EAGAIN)
		return error;
	*stream = (struct range){ start, start + PAGE_BYTES };
	policy_cost(NULL, COST_OF_FAULT);
	return error;
}

static int serve(int fd, uintptr_t page)
{
	if (range_meets(the_index.purging, page, page + 1)) {
		the_index.purging_has_waiters = true;
		return 0;
	}
	return page_has(PAGE_ABSENT, page) ? serve_absent(fd, page) : serve_first_touch(fd, page);
}

/*
 * Fills the lazy pages that mremap() has moved. They are the ones that are not eligible, so this
 * skips pages that are being purged, which always are.
 */
static int fill_moved(int fd)
{
	for_each_page_range(from, to, PAGE_ELIGIBLE, false, the_index.moved.start,
			    the_index.moved.end) {
		int error = fill_range(fd, PAGE_LAZY, from, to);

		if (error)
			return error;
	}
	return 0;
}

static int fill_everything(int fd)
{
	return fill_range(fd, PAGE_LAZY, 0, ADDRESS_END);
}

/*
 * Repeats @fill until it is done, even when memory is short, as the kernel would in a page fault.
 */
static void fill_until_done(int (*fill)(int fd), int fd)
{
	int error;

	for (unsigned attempt = 0; (error = fill(fd)) == -EAGAIN || error == -ENOMEM; attempt++)
		await_pending_events(fd, attempt);
}

static void serve_round(int fd)
{
	uintptr_t pages[BATCH];
	size_t count = take_messages(fd, pages);

	for (size_t i = 0; i < count; i++) {
		int error;

		for (unsigned attempt = 0; (error = serve(fd, pages[i])) == -EAGAIN; attempt++)
			await_pending_events(fd, attempt);
		if (error)
			range_widen(&deferred, pages[i], pages[i] + PAGE_BYTES);
	}
	tally(elision_faults, count);
	if (the_index.moved.end) {
		fill_until_done(fill_moved, fd);
		the_index.moved = (struct range){ 0 };
	}
	wake_faults(fd, deferred);
	deferred = (struct range){ 0 };
}

static void finish(int fd)
{
	fill_until_done(fill_everything, fd);
	store_relaxed(&elision.running, false);
	mappings_release_all(fd);
	index_forget(PAGE_ALL_BUT_BARRED, 0, ADDRESS_END);
}

void faults_serve(int fd, uintptr_t page_to_stop_on)
{
	struct pollfd readable = { fd, POLLIN };
	struct timespec until_ageing = ageing_period; /* ppoll() counts it down */
	bool done = false, ageing_is_due = false;

	stop_page = page_to_stop_on;
	while (!done) {
		if (load_acquire(&the_index.frozen) && journal_serve(fd)) {
			struct timespec timeout = fork_check_interval;

			sys(SYS_ppoll, &readable, 1, &timeout);
			continue;
		}
		if (!mutex_lock_within(&the_index.lock, RANK_ELIDE_INDEX, &fork_check_interval))
			continue;
		serve_round(fd);
		if (ageing_is_due) {
			staging_age();
			scrub_live_extents();
			extent_pool_age();
			until_ageing = ageing_period;
		}
		done = !stop_page;
		if (done)
			finish(fd);
		index_unlock();
		ageing_is_due = !done && !sys(SYS_ppoll, &readable, 1, &until_ageing);
	}
}
