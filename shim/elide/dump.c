/* Makes the process's memory fit for a core dump. This runs in a signal handler. */
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "shim/elide/crash.h"
#include "shim/elide/elide.h"
#include "shim/elide/fill.h"
#include "shim/elide/views.h"

/*
 * Give up after this many tries in a row that fill nothing. At 5 ms each, that is about a second.
 */
#define ATTEMPTS 200u

static const struct timespec timeout = { 0, 5L * 1000 * 1000 };

/* Whether core_pattern sends core dumps to a pipe or a socket. If it is unreadable, assume so. */
static bool goes_to_a_program(void)
{
	long fd = sys(SYS_openat, AT_FDCWD, "/proc/sys/kernel/core_pattern", O_RDONLY | O_CLOEXEC);
	char first = '|';

	if (fd >= 0) {
		sys(SYS_read, fd, &first, 1);
		sys(SYS_close, fd);
	}
	return first == '|' || first == '@';
}

/* An RLIMIT_CORE below a page prevents a core file. Only a limit of exactly 1 prevents a pipe. */
bool dump_is_possible(void)
{
	struct rlimit limit = { RLIM_INFINITY };

	sys(SYS_prlimit64, 0, RLIMIT_CORE, NULL, &limit);
	return (limit.rlim_cur >= PAGE_BYTES || (limit.rlim_cur != 1 && goes_to_a_program())) &&
	       sys(SYS_prctl, PR_GET_DUMPABLE);
}

/* Returns as fill_range() does. */
static int fill_with_lock(void)
{
	int error;

	if (!index_lock_within(&timeout))
		return -EAGAIN;
	error = fill_range(own_fd(&the_index.faults), PAGE_LAZY, 0, ADDRESS_END);
	index_unlock();
	if (error == -EAGAIN)
		sys(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &timeout, NULL);
	return error;
}

static int fill_with_retries(void)
{
	int error = -EAGAIN;

	for (unsigned attempt = 0; attempt < ATTEMPTS && error == -EAGAIN; attempt++) {
		size_t before = load_relaxed(&views.bytes);

		error = fill_with_lock();
		if (load_relaxed(&views.bytes) < before && !crash_is_guarded())
			attempt = 0;
	}
	return error;
}

/* The last resort. The index lock's holder is this thread, or is stuck, so no view changes. */
static void fill_without_lock(void)
{
	unsigned attempts = 0;

	for_each_page_range(from, to, PAGE_LAZY, true, 0, ADDRESS_END) {
		for (; from < to; from += PAGE_BYTES) {
			while (fill_page_as(own_fd(&the_index.faults), from, from) == -EAGAIN &&
			       attempts++ < ATTEMPTS)
				sys(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &timeout, NULL);
		}
	}
}

bool dump_prepare(bool is_dying)
{
	int error = -EAGAIN;

	if (!elision_runs() || !index_is_ours())
		return !elision_runs();
	call_enter();
	if (!self.has_index)
		error = fill_with_retries();
	if (error == -EAGAIN && is_dying)
		fill_without_lock();
	else if (error && error != -EAGAIN)
		make_ordinary(PAGE_LAZY, 0, ADDRESS_END, true);
	call_leave();
	return error != -EAGAIN;
}
