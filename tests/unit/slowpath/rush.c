/* acceld's scheduling policy follows the rate of new connections. */
#include "slowpath/place/rush.h"

#include <sched.h>

#include "tests/unit/rig/test.h"

static void set_policy(int policy)
{
	assert_int_equal(sched_setscheduler(0, policy, &(struct sched_param){ 0 }), 0);
}

TEST(a_rush_lasts_while_the_rate_is_high)
{
	struct rush rush = { 0 };

	set_policy(SCHED_OTHER);
	assert_int_equal(rush_follow(&rush, RUSH_INTERVAL, RUSH_CONNECTIONS - 1), NEVER);
	assert_int_equal(sched_getscheduler(0), SCHED_OTHER);
	assert_int_equal(rush_follow(&rush, 2 * RUSH_INTERVAL, 2 * RUSH_CONNECTIONS),
			 3 * RUSH_INTERVAL);
	assert_int_equal(sched_getscheduler(0), SCHED_BATCH);
	/* As many, but in twice the time. */
	assert_int_equal(rush_follow(&rush, 4 * RUSH_INTERVAL, 3 * RUSH_CONNECTIONS), NEVER);
	assert_int_equal(sched_getscheduler(0), SCHED_OTHER);
}

TEST(the_operators_policy_stays)
{
	struct rush rush = { 0 };

	set_policy(SCHED_BATCH);
	rush_follow(&rush, RUSH_INTERVAL, RUSH_CONNECTIONS);
	rush_end(&rush);
	assert_int_equal(sched_getscheduler(0), SCHED_BATCH);
}
