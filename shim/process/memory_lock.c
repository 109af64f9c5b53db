/*
 * mlockall(MCL_CURRENT) would fill the shim's sparse mappings with pages, count all of them against
 * RLIMIT_MEMLOCK, and keep the shim from giving pages back. So the shim locks each of the other
 * mappings by itself, and applies the limit to those.
 */
#include <sys/mman.h>
#include <sys/resource.h>

#include "shim/elide/elide.h"
#include "shim/elide/procfs.h"
#include "shim/process/process.h"
#include "shim/runtime/libc.h"
#include "shim/runtime/lock.h"
#include "shim/runtime/memory.h"

struct walk {
	bool locks; /* if false, the walk only counts bytes */
	unsigned lock_flags;
	size_t bytes;
};

static bool locks_future; /* MCL_FUTURE is in force; under the process lock */

/* Counts or locks the program's part of @mapping, which may have merged with one of the shim's. */
static bool visit_programs_part(const struct mapping *mapping, void *context)
{
	struct walk *walk = context;

	/* The vsyscall page is listed, but lies in the kernel's half. */
	for (uintptr_t at = mapping->start; at < mapping->end && (intptr_t)at > 0;) {
		struct sparse_range next = sparse_range_after(at);
		uintptr_t stop = clamp(next.start, at, mapping->end);

		walk->bytes += stop - at;
		/* Like mlockall(), ignore the failure for a range that cannot be filled. */
		if (walk->locks && stop > at)
			sys(SYS_mlock2, at, stop - at, walk->lock_flags);
		at = next.end;
	}
	return true;
}

static bool unlock_sparse_part(const struct mapping *mapping, void *context UNUSED)
{
	for (struct sparse_range range = sparse_range_after(mapping->start);
	     range.start < mapping->end; range = sparse_range_after(range.end)) {
		uintptr_t start = max_of(range.start, mapping->start);

		sys(SYS_munlock, start, min_of(range.end, mapping->end) - start);
	}
	return true;
}

static bool fits_limit(size_t bytes)
{
	struct rlimit limit = { 0 };

	sys(SYS_prlimit64, 0, RLIMIT_MEMLOCK, NULL, &limit);
	return bytes <= limit.rlim_cur;
}

static int lock_current(int flags)
{
	struct walk walk = { .lock_flags = flags & MCL_ONFAULT ? MLOCK_ONFAULT : 0 };
	int result;

	/* Without /proc, or under a filter that forbids mlock2(), lock the shim's mappings too. */
	if (sys(SYS_mlock2, NULL, 0, 0) || procfs_mappings(visit_programs_part, &walk))
		return (int)unchecked_sys(SYS_mlockall, flags);
	/* Have the kernel check the flags and our privileges. MCL_ONFAULT fills no page. */
	result = (int)unchecked_sys(SYS_mlockall, flags | MCL_ONFAULT);
	if (result && (result != -ENOMEM || !fits_limit(walk.bytes)))
		return result;
	procfs_mappings(unlock_sparse_part, NULL);
	if (flags & MCL_FUTURE)
		unchecked_sys(SYS_mlockall, flags & ~MCL_CURRENT);
	else if (result && locks_future)
		sys(SYS_munlockall);
	walk.locks = true;
	return procfs_mappings(visit_programs_part, &walk);
}

int process_lock_memory(int flags)
{
	int result;

	/* Elision: a locked page must stay present, so none can be made lazy. */
	elide_forbid(REFUSED_pinned);
	process_lock();
	elide_lock_layout();
	result =
		flags & MCL_CURRENT ? lock_current(flags) : (int)unchecked_sys(SYS_mlockall, flags);
	elide_unlock_layout();
	if (!result)
		locks_future = flags & MCL_FUTURE;
	process_unlock();
	return result;
}
