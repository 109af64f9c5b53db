/* Finding the cgroups of a program's processes, with /proc and bpf() replaced by fakes. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slowpath/policy/cgroup.h"
#include "slowpath/policy/cgroup_paths.h"
#include "tests/unit/rig/test.h"

#define CGROUPS 100
#define ENDED_PROCESS (1 << 23) /* this pid and all higher ones have ended */

/* This process is in the cgroup with index `own_cgroup`, and its parent in cgroup 0. */
static uint32_t own_cgroup;
static int directories[CGROUPS];
static bool hidden[CGROUPS];
static struct cgroups cgroups;

int cgroup_path_of(pid_t pid, struct path *path)
{
	*path = make_path("/%u", pid == getpid() ? own_cgroup : 0);
	return pid >= ENDED_PROCESS ? -ENOENT : 0;
}

bool cgroup_path_with_id(uint64_t id UNUSED, struct path *path UNUSED)
{
	return false;
}

int cgroup_open(const struct path *path)
{
	unsigned long index = strtoul(path->text + 1, NULL, 10);

	if (!directories[index])
		directories[index] = memfd_create("cgroup", 0);
	return hidden[index] ? -EACCES : dup(directories[index]);
}

/* Replaces bpf(): every query succeeds, and finds no BPF programs. */
long syscall(long number UNUSED, ...)
{
	return 0;
}

static enum filters check_now(void)
{
	cgroups.checked_at = 0;
	return cgroups_now(&cgroups);
}

static int end(void **state UNUSED)
{
	cgroups_free(&cgroups);
	memset(hidden, 0, sizeof(hidden));
	own_cgroup = 0;
	return 0;
}

TEST_WITH(a_cgroup_that_cannot_be_read_counts_until_it_can, NULL, end)
{
	own_cgroup = 1;
	hidden[1] = true;
	cgroups_follow(&cgroups, getpid());
	cgroups_follow(&cgroups, getppid());
	assert_int_equal(check_now(), FILTERS_UNKNOWN);
	hidden[1] = false;
	assert_int_equal(check_now(), FILTERS_NONE);
}

TEST_WITH(each_unreadable_cgroup_counts_until_it_can_be_read, NULL, end)
{
	own_cgroup = 1;
	for (uint32_t first = 0; first < 2; first++) {
		hidden[0] = hidden[1] = true;
		cgroups_follow(&cgroups, getpid());
		cgroups_follow(&cgroups, getppid());
		hidden[first] = false;
		assert_int_equal(check_now(), FILTERS_UNKNOWN);
		hidden[!first] = false;
		assert_int_equal(check_now(), FILTERS_NONE);
	}
}

TEST_WITH(processes_that_have_ended_count_only_while_no_other_was_found, NULL, end)
{
	for (pid_t pid = ENDED_PROCESS; pid < ENDED_PROCESS + 1000; pid++)
		cgroups_follow(&cgroups, pid);
	assert_int_equal(check_now(), FILTERS_UNKNOWN);
	cgroups_follow(&cgroups, getpid());
	assert_int_equal(check_now(), FILTERS_NONE);
}

TEST_WITH(a_program_in_many_cgroups_costs_a_bounded_number_of_descriptors, NULL, end)
{
	for (own_cgroup = 0; own_cgroup < CGROUPS; own_cgroup++)
		cgroups_follow(&cgroups, getpid());
	own_cgroup--;
	assert_int_equal(check_now(), FILTERS_UNKNOWN);
	assert_int_equal(cgroups.count, 32);
}
