/* The lock checks, on the shim's mutex and the daemons' spinlock. Each case runs in a child. */
#include "common/base/lock_order.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/daemons/flow.h"
#include "shim/runtime/mutex.h"
#include "tests/unit/rig/test.h"

static struct mutex outer, inner;
static struct flow flows[2];

/* Expects @steps to abort with @message, or with NULL to return in silence. */
static void expect(void (*steps)(void), const char *message)
{
	char output[256] = "";
	size_t length = 0;
	int ends[2], status;
	ssize_t got;
	pid_t child;

	require(!pipe(ends));
	child = fork();
	require(child >= 0);
	if (!child) {
		prctl(PR_SET_DUMPABLE, 0);
		dup2(ends[1], STDERR_FILENO);
		steps();
		_exit(0);
	}
	close(ends[1]);
	while ((got = read(ends[0], output + length, sizeof(output) - 1 - length)) > 0)
		length += (size_t)got;
	close(ends[0]);
	require(waitpid(child, &status, 0) == child);
	if (message ? !strstr(output, message) : length)
		fail_msg("the child wrote: %s", output);
	assert_int_equal(status, message ? SIGABRT : 0);
}

static void keep_the_order(void)
{
	mutex_lock(&outer, RANK_ELIDE_LAYOUT);
	mutex_lock(&inner, RANK_ELIDE_INDEX);
	assert_holds(RANK_ELIDE_LAYOUT);
	mutex_unlock(&outer);
	assert_lacks(RANK_ELIDE_LAYOUT);
	assert_locked(&inner);
	mutex_unlock(&inner);
	assert_may_lock(RANK_WAL_CLAIM);
}

TEST(locks_taken_in_order_may_be_released_in_any_order)
{
	expect(keep_the_order, NULL);
}

static void invert(void)
{
	mutex_lock(&inner, RANK_ELIDE_INDEX);
	mutex_lock(&outer, RANK_ELIDE_LAYOUT);
}

TEST(an_inversion_aborts)
{
	expect(invert, "waiting for RANK_ELIDE_LAYOUT; held: RANK_ELIDE_INDEX\n");
}

static void wait_for_a_second_flow(void)
{
	require(flow_trylock(&flows[0], LOCK_FAST));
	flow_lock(&flows[1], LOCK_FAST);
}

TEST(waiting_for_a_second_lock_of_one_rank_aborts)
{
	expect(wait_for_a_second_flow, "waiting for RANK_FLOW; held: RANK_FLOW\n");
}

static void try_out_of_order(void)
{
	const struct timespec timeout = to_timespec(1);

	flow_lock(&flows[0], LOCK_FAST);
	require(flow_trylock(&flows[1], LOCK_FAST));
	require(!flow_trylock(&flows[1], LOCK_FAST));
	require(mutex_lock_within(&outer, RANK_ELIDE_LAYOUT, &timeout));
	require(!mutex_lock_within(&outer, RANK_ELIDE_LAYOUT, &timeout));
	mutex_unlock(&outer);
	flow_unlock(&flows[0]);
	flow_unlock(&flows[1]);
	assert_may_lock(RANK_WAL_CLAIM);
}

TEST(tries_and_bounded_waits_may_come_in_any_order)
{
	expect(try_out_of_order, NULL);
}

static void need_the_process_lock(void)
{
	assert_holds(RANK_PROCESS);
}

static void need_the_other_flow(void)
{
	flow_lock(&flows[0], LOCK_FAST);
	assert_locked(&flows[1].lock);
}

static void release_a_free_lock(void)
{
	mutex_unlock(&outer);
}

TEST(a_missing_lock_aborts)
{
	expect(need_the_process_lock, "need_the_process_lock() needs RANK_PROCESS; held: none\n");
	expect(need_the_other_flow, "need_the_other_flow() needs a lock that is not held");
	expect(release_a_free_lock, "release of a lock that is not held");
}

static void hold_a_forbidden_lock(void)
{
	mutex_lock(&inner, RANK_ELIDE_INDEX);
	assert_lacks(RANK_ELIDE_INDEX);
}

TEST(a_forbidden_lock_aborts)
{
	expect(hold_a_forbidden_lock, "must not hold RANK_ELIDE_INDEX");
}
