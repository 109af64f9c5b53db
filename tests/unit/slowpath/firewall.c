/* A change of nftables is known at once, without a round of the event loop. */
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

static void await_no_rules(struct firewall *firewall)
{
	uint64_t deadline = clock_now() + 20 * SECOND;

	while (firewall_now(firewall) != FILTERS_NONE)
		assert_true(clock_now() < deadline);
}

struct namespace
{
	struct firewall firewall;
	struct nfnetlink netfilter;
	struct stats stats;
};

/* Moves into a new network namespace, with one empty base chain. */
static struct firewall *enter(struct namespace *namespace)
{
	if (access(NFT, X_OK) || unshare(CLONE_NEWNET))
		skip();
	require(firewall_start(&namespace->firewall, &namespace->netfilter, &namespace->stats));
	nft("add table inet t; add chain inet t c { type filter hook input priority 0; }");
	return &namespace->firewall;
}

TEST(each_rule_counts_when_the_command_that_adds_it_returns)
{
	static struct namespace namespace;
	struct firewall *firewall = enter(&namespace);

	require(loop_init());
	for (int round = 0; round < 3; round++) {
		await_no_rules(firewall);
		assert_false(firewall_rules_appeared(firewall));
		/* In later rounds, overflow the socket so that the next notification is dropped. */
		for (int i = 0; i < 2 * round; i++)
			nft("add chain inet t idle; add rule inet t idle drop");
		nft("add rule inet t c drop");
		assert_int_equal(firewall_now(firewall), FILTERS_PRESENT);
		assert_true(firewall_rules_appeared(firewall));
		nft("flush chain inet t c");
	}
}

TEST(two_namespaces_have_their_own_rules_and_share_the_signal)
{
	static struct namespace namespaces[2];
	struct firewall *open = enter(&namespaces[0]), *closed;

	require(loop_init());
	await_no_rules(open);
	closed = enter(&namespaces[1]);
	await_no_rules(closed);
	nft("add rule inet t c drop");
	assert_int_equal(firewall_now(open), FILTERS_NONE);
	assert_int_equal(firewall_now(closed), FILTERS_PRESENT);
	assert_false(firewall_rules_appeared(open));
}
