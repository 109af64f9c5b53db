/* Which system calls the shim allows itself while threads install seccomp filters. */
#include "shim/runtime/seccomp.h"

#include "shim/runtime/libc.h"
#include "tests/unit/rig/test.h"

/* The probe for an inherited filter gets Linux's own answer. */
long unchecked_syscall(long number UNUSED, long a UNUSED, long b UNUSED, long c UNUSED,
		       long d UNUSED, long e UNUSED, long f UNUSED)
{
	return -EINVAL;
}

static struct call_set set_of(uint32_t first, uint32_t second)
{
	struct call_set set = { { 0 } };

	set.words[first / 64] |= bit_of(first);
	set.words[second / 64] |= bit_of(second);
	return set;
}

TEST(a_failed_filter_leaves_the_calls_of_an_overlapping_one_forbidden)
{
	const struct call_set failing = set_of(SYS_getpid, SYS_getuid);
	const struct call_set installed = set_of(SYS_getuid, SYS_getgid);

	seccomp_forbid(&failing);
	seccomp_forbid(&installed);
	assert_false(seccomp_allows(SYS_getpid));
	seccomp_allow_again(&failing);

	assert_true(seccomp_allows(SYS_getpid));
	assert_false(seccomp_allows(SYS_getuid));
	assert_false(seccomp_allows(SYS_getgid));
}

TEST(two_failed_filters_leave_nothing_forbidden)
{
	const struct call_set calls = set_of(SYS_read, SYS_write);

	seccomp_forbid(&calls);
	seccomp_forbid(&calls);
	seccomp_allow_again(&calls);
	assert_false(seccomp_allows(SYS_read));
	seccomp_allow_again(&calls);
	assert_true(seccomp_allows(SYS_read));
}

TEST(no_number_of_filters_allows_a_call_again)
{
	const struct call_set calls = set_of(SYS_kill, SYS_tgkill);

	for (int installed = 0; installed < 1000; installed++) {
		seccomp_forbid(&calls);
		assert_false(seccomp_allows(SYS_kill));
		seccomp_forbid(&calls);
		seccomp_allow_again(&calls);
		assert_false(seccomp_allows(SYS_kill));
	}
}
