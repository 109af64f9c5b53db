/* Following a program's processes to their cgroups, with placeholder sockets for /proc and for
 * bpf(). */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slowpath/policy/cgroup.h"
#include "slowpath/policy/cgroup_paths.h"
#include "tests/unit/rig/test.h"

#define PLACES 100
#define ENDED_PROCESS (1 << 23) /* and all above */

/* This process is in the cgroup `place`, and its parent in the first. */
static uint32_t place;
static int directories[PLACES];
static bool hidden[PLACES];
static struct cgroups cgroups;

int cgroup_path_of(pid_t pid, struct path *path)
{
	*path = make_path("/%u", pid == getpid() ? place : 0);
	return pid >= ENDED_PROCESS ? -ENOENT : 0;
}

int cgroup_open(const struct path *path)
{
	unsigned long index = strtoul(path->text + 1, NULL, 10);

	if (!directories[index])
		directories[index] = memfd_create("cgroup", 0);
	return hidden[index] ? -EACCES : dup(directories[index]);
}

/* Each query leaves its count at zero. */
long syscall(long number UNUSED, ...)
{
	return 0;
}

static enum filters look(void)
{
	cgroups.checked_at = 0;
	return cgroups_now(&cgroups);
}

static int end(void **state UNUSED)
{
	cgroups_free(&cgroups);
	memset(hidden, 0, sizeof(hidden));
	place = 0;
	return 0;
}

TEST_WITH(a_cgroup_that_cannot_be_read_counts_until_it_can, NULL, end)
{
	place = 1;
	hidden[1] = true;
	cgroups_follow(&cgroups, getpid());
	cgroups_follow(&cgroups, getppid());
	assert_int_equal(look(), FILTERS_UNKNOWN);
	hidden[1] = false;
	assert_int_equal(look(), FILTERS_NONE);
}

TEST_WITH(so_does_each_of_several, NULL, end)
{
	place = 1;
	for (uint32_t first = 0; first < 2; first++) {
		hidden[0] = hidden[1] = true;
		cgroups_follow(&cgroups, getpid());
		cgroups_follow(&cgroups, getppid());
		hidden[first] = false;
		assert_int_equal(look(), FILTERS_UNKNOWN);
		hidden[!first] = false;
		assert_int_equal(look(), FILTERS_NONE);
	}
}

TEST_WITH(processes_that_have_ended_count_only_while_no_other_was_found, NULL, end)
{
	for (pid_t pid = ENDED_PROCESS; pid < ENDED_PROCESS + 1000; pid++)
		cgroups_follow(&cgroups, pid);
	assert_int_equal(look(), FILTERS_UNKNOWN);
	cgroups_follow(&cgroups, getpid());
	assert_int_equal(look(), FILTERS_NONE);
}

TEST_WITH(a_program_that_roams_costs_a_bounded_number_of_descriptors, NULL, end)
{
	for (place = 0; place < PLACES; place++)
		cgroups_follow(&cgroups, getpid());
	place--;
	assert_int_equal(look(), FILTERS_UNKNOWN);
	assert_int_equal(cgroups.count, 32);
}
