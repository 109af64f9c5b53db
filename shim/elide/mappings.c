#include "shim/elide/mappings.h"

#include <sys/ioctl.h>
#include <sys/single_threaded.h>

#include "shim/elide/events.h"
#include "shim/elide/fill.h"
#include "shim/elide/policy.h"
#include "shim/elide/procfs.h"
#include "shim/runtime/memory.h"

/*
 * A registered mapping does not merge with new neighbours, so we stop well short of the kernel's
 * usual limit of 65,530.
 */
#define MOST_MAPPINGS 16384u
#define LARGEST_MAPPING ((uintptr_t)256 << 30)
/*
 * The largest range that can be barred. Page flags take a 4,096th of their range in memory, even in
 * a program that never elides.
 */
#define LARGEST_BARRED ((uintptr_t)8 << 30)
#define MAX_SCANS 4u

int mapping_register(int fd, uintptr_t start, uintptr_t end)
{
	struct uffdio_register request = { { start, end - start }, UFFDIO_REGISTER_MODE_MISSING };

	assert_holds(RANK_ELIDE_LAYOUT);
	return (int)sys(SYS_ioctl, fd, UFFDIO_REGISTER, &request);
}

struct walk {
	bool (*callback)(const struct mapping *mapping, void *context);
	void *context;
};

/*
 * Passes a mapping on to the callback without the shim's own static data. That may have merged with
 * a neighbouring mapping, and must never fault.
 */
static bool call_around_own_data(const struct mapping *mapping, void *context)
{
	const struct range own = { page_down((uintptr_t)__bss_start), page_up((uintptr_t)_end) };
	struct mapping below = *mapping, above = *mapping;
	struct walk *walk = context;

	if (!range_meets(own, mapping->start, mapping->end))
		return walk->callback(mapping, walk->context);
	below.end = own.start;
	above.start = own.end;
	return (below.start >= below.end || walk->callback(&below, walk->context)) &&
	       (above.start >= above.end || walk->callback(&above, walk->context));
}

static int walk_mappings(bool (*callback)(const struct mapping *, void *), void *context)
{
	return procfs_mappings(call_around_own_data, &(struct walk){ callback, context });
}

struct survey {
	struct range wanted, found;
	size_t seen;
};

static bool survey_mapping(const struct mapping *mapping, void *context)
{
	struct survey *survey = context;

	if (++survey->seen > MOST_MAPPINGS)
		return false;
	if (mapping->end <= survey->wanted.start)
		return true;
	/* While mappings change, the kernel may list a range twice, so overlaps are allowed. */
	if (!mapping->anonymous || !mapping->read_write ||
	    mapping->start > max_of(survey->found.end, survey->wanted.start) ||
	    mapping->end - mapping->start > LARGEST_MAPPING)
		return false;
	range_widen(&survey->found, mapping->start, mapping->end);
	return mapping->end < survey->wanted.end;
}

/* Finds the whole mappings that hold *@range, if they are all suitable. */
static enum refusal examine(struct range *range)
{
	struct survey survey = { .wanted = *range };
	int error = walk_mappings(survey_mapping, &survey);

	if ((error && error != -ENOENT) || survey.seen > MOST_MAPPINGS)
		return REFUSED_memory;
	*range = survey.found;
	return survey.found.end >= survey.wanted.end ? REFUSED_NOTHING : REFUSED_mapping;
}

/* Returns -EAGAIN if the shim has mapped memory of its own since apart_count() gave @count. */
static int register_whole(struct range whole, uint32_t count)
{
	int error = -EAGAIN;

	if (!pages_prepare(whole.start, whole.end))
		return -ENOMEM;
	/*
	 * A thread's stack in this range may have been purged before it was registered, with no
	 * event.
	 */
	atomic_fetch_add(&the_index.epoch, 1);
	index_lock();
	if (apart_hold(count)) {
		pages_set(PAGE_CANDIDATE | PAGE_REGISTERED, whole.start, whole.end);
		error = mapping_register(own_fd(&the_index.faults), whole.start, whole.end);
		apart_release();
	}
	index_unlock();
	return error;
}

static enum refusal examine_and_register(struct range wanted, struct range *whole)
{
	int error = -EAGAIN;

	for (unsigned scan = 0; scan < MAX_SCANS && error == -EAGAIN; scan++) {
		uint32_t count = apart_count();
		enum refusal refusal;

		*whole = wanted;
		refusal = examine(whole);
		if (refusal)
			return refusal;
		error = register_whole(*whole, count);
	}
	return !error ? REFUSED_NOTHING : error == -ENOMEM ? REFUSED_memory : REFUSED_mapping;
}

/*
 * Makes the candidate pages eligible. elide_withdraw() changes page flags without the lock, so they
 * are checked again afterwards.
 */
static void promote(uintptr_t start, uintptr_t end)
{
	for_each_page_range(from, to, PAGE_CANDIDATE, true, start, end)
		pages_set(PAGE_ELIGIBLE, from, to);
	full_fence();
	for_each_page_range(from, to, PAGE_CANDIDATE, false, start, end)
		pages_clear(PAGE_ELIGIBLE, from, to);
	for_each_page_range(from, to, PAGE_BARRED, true, start, end)
		pages_clear(PAGE_ELIGIBLE, from, to);
}

/*
 * Other threads may change the mappings between the scan and the registration, with no event. So a
 * second scan follows. Its result stays valid, because from the registration on, events and hooks
 * clear PAGE_CANDIDATE on whatever changes.
 */
static enum refusal admit(struct range wanted)
{
	struct range whole, confirmed = wanted;
	enum refusal refusal = examine_and_register(wanted, &whole);

	if (__libc_single_threaded)
		confirmed = whole;
	else
		refusal = refusal ?: examine(&confirmed);
	if (refusal)
		return refusal;
	if (!index_lock_current())
		return REFUSED_mapping;
	promote(max_of(whole.start, confirmed.start), min_of(whole.end, confirmed.end));
	index_unlock();
	return pages_all(PAGE_ELIGIBLE, wanted.start, wanted.end) ? REFUSED_NOTHING
								  : REFUSED_mapping;
}

enum refusal mappings_admit(uintptr_t start, uintptr_t end, struct site *site)
{
	enum refusal refusal = REFUSED_mapping;

	if (likely(pages_all(PAGE_ELIGIBLE, start, end)) && start < end)
		return REFUSED_NOTHING;
	policy_cost(site, COST_OF_MAPS_SCAN);
	if (start >= end || pages_any(PAGE_BARRED, start, end) || in_vfork_child())
		return refusal;
	mutex_lock(&the_index.layout, RANK_ELIDE_LAYOUT);
	if (elision_runs())
		refusal = admit((struct range){ start, end });
	mutex_unlock(&the_index.layout);
	return refusal;
}

void elide_withdraw(const void *address, size_t length, bool for_good)
{
	uintptr_t start = (uintptr_t)address, end = start + min_of(length, ADDRESS_END);

	if (for_good && !elision.switched_off) {
		if (length <= LARGEST_BARRED && pages_prepare(start, end))
			pages_set(PAGE_BARRED, start, end);
		else
			elide_forbid(REFUSED_memory);
	}
	full_fence();
	if (!elision_runs())
		return;
	pages_clear(PAGE_CANDIDATE, start, end);
	full_fence();
	pages_clear(PAGE_ELIGIBLE, start, end);
	call_enter();
	make_ordinary(PAGE_LAZY, start, end, true);
	call_leave();
}

bool elide_is_withdrawn_for_good(const void *start, size_t length)
{
	return pages_any(PAGE_BARRED, (uintptr_t)start, (uintptr_t)start + length);
}

static bool release_mapping(const struct mapping *mapping, void *fd)
{
	struct uffdio_range range = { mapping->start, mapping->end - mapping->start };

	if (mapping->anonymous && pages_any(PAGE_REGISTERED, mapping->start, mapping->end))
		sys(SYS_ioctl, *(int *)fd, UFFDIO_UNREGISTER, &range);
	return true;
}

/*
 * Closing the userfaultfd would do this too, but not while a child that is yet to exec has it open.
 */
void mappings_release_all(int fd)
{
	assert_holds(RANK_ELIDE_INDEX);
	walk_mappings(release_mapping, &fd);
}

struct inheritance {
	int fd, error;
	uintptr_t done;
};

static bool inherit_mapping(const struct mapping *mapping, void *context)
{
	struct inheritance *inheritance = context;

	if (!mapping->anonymous || !pages_any(PAGE_LAZY, mapping->start, mapping->end))
		return true;
	index_forget(PAGE_ALL_BUT_BARRED, inheritance->done, mapping->start);
	inheritance->done = mapping->end;
	inheritance->error = mapping_register(inheritance->fd, mapping->start, mapping->end);
	/* libc may have touched absent pages of zeros since the fork. */
	for_each_page_range(from, to, PAGE_LAZY, false, mapping->start, mapping->end)
		pages_clear(PAGE_ABSENT, from, to);
	return !inheritance->error;
}

bool mappings_inherit(int fd)
{
	struct inheritance inheritance = { .fd = fd };

	assert_holds(RANK_ELIDE_INDEX);
	assert_holds(RANK_ELIDE_LAYOUT);
	if (walk_mappings(inherit_mapping, &inheritance) || inheritance.error)
		return false;
	index_forget(PAGE_ALL_BUT_BARRED, inheritance.done, ADDRESS_END);
	return true;
}

static bool find_ring(const struct mapping *mapping, void *found)
{
	*(bool *)found = mapping->io_ring;
	return !mapping->io_ring;
}

/*
 * Newer kernels do not count what an io_uring pins for a process with CAP_IPC_LOCK, so any ring
 * counts as a pin. The list of mappings is slow to read, so it is searched for a ring only when the
 * size of the non-data mappings has changed.
 */
enum refusal mappings_check_pins(void)
{
	static long size_searched = -1;
	static bool has_ring;
	struct memory_use use;
	int error = procfs_memory_use(&use);

	assert_holds(RANK_ELIDE_LAYOUT);
	if (!error && !use.pinned && use.not_data != size_searched) {
		error = procfs_mappings(find_ring, &has_ring);
		size_searched = error ? -1 : use.not_data;
	}
	if (error)
		return error == -ENOENT ? REFUSED_mapping : REFUSED_memory;
	return use.pinned || has_ring ? REFUSED_pinned : REFUSED_NOTHING;
}
