/* A change of nftables is known at once, with no turn of the event loop. */
#include "slowpath/policy/firewall.h"

#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "slowpath/util/loop.h"
#include "tests/unit/rig/test.h"

#define NFT "/usr/sbin/nft"

static void nft(const char *script)
{
	char *arguments[] = { NFT, (char *)script, NULL };
	int status;
	pid_t child;

	assert_int_equal(posix_spawn(&child, NFT, NULL, NULL, arguments, environ), 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void await_no_rules(void)
{
	uint64_t deadline = clock_now() + 20 * SECOND;

	while (firewall_now() != FILTERS_NONE)
		assert_true(clock_now() < deadline);
}

TEST(each_rule_counts_when_the_command_that_adds_it_returns)
{
	static struct stats stats;

	/* The rules must be those of a namespace of our own. */
	if (access(NFT, X_OK) || unshare(CLONE_NEWNET))
		skip();
	require(loop_init() && firewall_start(&stats));
	nft("add table inet t; add chain inet t c { type filter hook input priority 0; }");
	for (int round = 0; round < 3; round++) {
		await_no_rules();
		assert_false(firewall_take_closing());
		/* In later rounds, the socket is too full for the announcement that matters. */
		for (int i = 0; i < 2 * round; i++)
			nft("add chain inet t idle; add rule inet t idle drop");
		nft("add rule inet t c drop");
		assert_int_equal(firewall_now(), FILTERS_PRESENT);
		assert_true(firewall_take_closing());
		nft("flush chain inet t c");
	}
}
