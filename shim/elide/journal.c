/*
 * A child must inherit consistent views, so the index is frozen during a fork. But faults cannot
 * wait: libc goes on to take the allocator's locks, whose holders may fault or unmap. So the fault
 * thread changes only page flags, and writes each fault or event to a journal before it acts on it.
 * Whenever the fork happens, the child's journal has every step that its pages show.
 *
 * An entry is removed as soon as the page flags record the same. Only a move of lazy pages needs
 * new views, so it stays in the journal, with all that follows it.
 */
#include <sys/mman.h>
#include <sys/single_threaded.h>

#include "shim/elide/events.h"
#include "shim/elide/faults.h"
#include "shim/elide/fill.h"
#include "shim/elide/procfs.h"
#include "shim/elide/views.h"

/* When the journal is full, faults and events wait for the end of the fork. */
#define ENTRIES 16384u

static struct mutex serving;
static struct uffd_msg entries[ENTRIES] SPARSE;
static _Atomic size_t used;
static bool has_other_threads;
/* Covers the views whose pages have lost PAGE_LAZY. journal_close() removes those views. */
static struct range stale;

void journal_open(void)
{
	assert_holds(RANK_ELIDE_INDEX);
	has_other_threads = !__libc_single_threaded;
	store_release(&the_index.frozen, true);
}

static uintptr_t page_of(const struct uffd_msg *fault)
{
	return page_down(fault->arg.pagefault.address);
}

/* Where the contents of @page were before the first @count entries, or 0 if they are gone. */
static uintptr_t trace_back(uintptr_t page, size_t count)
{
	while (page && count--) {
		if (entries[count].event != UFFD_EVENT_PAGEFAULT)
			page = event_trace_back(&entries[count], page);
	}
	return page;
}

static void apply(const struct uffd_msg *entry)
{
	if (entry->event == UFFD_EVENT_PAGEFAULT)
		fill_record(page_of(entry), page_of(entry) + PAGE_BYTES);
	else
		event_apply(entry);
}

/*
 * Returns false if page flags alone cannot record @entry. A child may apply the entry again, which
 * does no harm.
 */
static bool apply_to_flags(const struct uffd_msg *entry)
{
	struct range range = { entry->arg.remove.start, entry->arg.remove.end };

	if (entry->event == UFFD_EVENT_PAGEFAULT) {
		range = (struct range){ page_of(entry), page_of(entry) + PAGE_BYTES };
	} else if (entry->event == UFFD_EVENT_REMAP) {
		uintptr_t from = entry->arg.remap.from, to = entry->arg.remap.to;

		if (pages_any(PAGE_LAZY, from, from + entry->arg.remap.len) ||
		    event_is_in_doubt(entry))
			return false;
		range = (struct range){ to, to + entry->arg.remap.len };
	}
	if (pages_any(PAGE_LAZY, range.start, range.end))
		range_widen(&stale, range.start, range.end);
	apply(entry);
	return true;
}

/* If @entry unmaps the source of an earlier move, corrects the length of that move (events.h). */
static void correct_earlier_move(struct uffd_msg *entry)
{
	if (entry->event != UFFD_EVENT_UNMAP)
		return;
	for (struct uffd_msg *move = entry; move != entries;) {
		move--;
		if (move->event == UFFD_EVENT_REMAP &&
		    move->arg.remap.from == entry->arg.remove.start) {
			event_correct_length(move, entry + 1);
			return;
		}
	}
}

/* Handles one message, or returns false if none waits. A fault that fails is added to @deferred. */
static bool take_step(int fd, struct range *deferred)
{
	size_t count = load_relaxed(&used);
	struct uffd_msg *entry = &entries[count];
	uintptr_t page;

	/*
	 * read() wakes the event's thread before it writes the message, so count the entry first.
	 */
	*entry = (struct uffd_msg){ 0 };
	atomic_store(&used, count + 1);
	if (!faults_read(fd, entry, 1)) {
		atomic_store(&used, count);
		return false;
	}
	correct_earlier_move(entry);
	page = page_of(entry);
	if (entry->event == UFFD_EVENT_PAGEFAULT &&
	    fill_page_as(fd, page, trace_back(page, count))) {
		atomic_store(&used, count);
		range_widen(deferred, page, page + PAGE_BYTES);
	} else if (!count && apply_to_flags(entry)) {
		atomic_store(&used, count);
	}
	return true;
}

bool journal_serve(int fd)
{
	struct range deferred = { 0 };
	bool frozen;

	mutex_lock(&serving, RANK_ELIDE_JOURNAL);
	frozen = load_acquire(&the_index.frozen);
	while (frozen && load_relaxed(&used) < ENTRIES && take_step(fd, &deferred))
		continue;
	mutex_unlock(&serving);
	wake_faults(fd, deferred);
	if (deferred.end || load_relaxed(&used) == ENTRIES)
		index_yield(UINT16_MAX);
	return frozen;
}

/*
 * Another thread may have had a page filled, or mapped anew and written, by a step that the journal
 * does not show yet. Such a page is not lazy.
 */
static void forget_present_pages(void)
{
	uint8_t resident[256];
	int error;

	for_each_page_range(from, to, PAGE_LAZY, true, 0, ADDRESS_END) {
		for (size_t length; from < to; from += length) {
			length = min_of(to - from, sizeof(resident) * PAGE_BYTES);
			error = procfs_resident(from, length / PAGE_BYTES, resident);
			/* Some of it has been unmapped. */
			if (error == -ENOMEM) {
				length = PAGE_BYTES;
				error = procfs_resident(from, 1, resident);
			}
			for (size_t at = 0; !error && at < length; at += PAGE_BYTES) {
				if (resident[at / PAGE_BYTES] & 1)
					index_forget(PAGE_ABSENT, from + at,
						     from + at + PAGE_BYTES);
			}
		}
	}
}

void journal_close(bool in_child)
{
	size_t count;

	assert_holds(RANK_ELIDE_INDEX);
	/*
	 * A child must not prepare its stack: nothing serves faults yet, so a lazy page beside the
	 * stack would get zeros.
	 */
	if (in_child)
		serving = (struct mutex){ MUTEX_FREE };
	else
		index_prepare_stack();
	mutex_lock(&serving, RANK_ELIDE_JOURNAL);
	store_release(&the_index.frozen, false);
	for_each_page_range(from, to, PAGE_LAZY, false, stale.start, stale.end)
		views_cut(from, to);
	stale = (struct range){ 0 };
	count = atomic_exchange(&used, 0);
	for (const struct uffd_msg *entry = entries; entry != entries + count; entry++) {
		/* The fork may have come in the middle of the last step. */
		if (in_child && entry + 1 == entries + count &&
		    (!entry->event || entry->event == UFFD_EVENT_PAGEFAULT))
			break;
		apply(entry);
	}
	if (in_child && (count || has_other_threads))
		forget_present_pages();
	mutex_unlock(&serving);
}
