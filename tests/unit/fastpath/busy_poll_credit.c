/* How long a core busy-polls when its work runs out. */
#include "fastpath/worker/busy_poll_credit.h"

#include "tests/unit/rig/test.h"

static struct poll_credit poll_credit;
static uint64_t now;

/* Alternates work and idleness. Returns how long the core would have busy-polled the last time. */
static uint64_t alternate(uint32_t times, uint64_t busy, uint64_t idle)
{
	uint64_t awake = 0;

	while (times--) {
		now += busy;
		awake = poll_credit_begin_idle(&poll_credit, now) - now;
		now += idle;
		poll_credit_end_idle(&poll_credit, now);
	}
	return awake;
}

TEST(a_light_load_never_keeps_a_core_awake)
{
	poll_credit = (struct poll_credit){ .changed_at = now };
	assert_int_equal(alternate(100000, 30, 70), 0);
}

TEST(a_heavy_load_keeps_a_core_awake_through_stalls_but_not_through_a_lull)
{
	poll_credit = (struct poll_credit){ .changed_at = now };
	assert_int_equal(alternate(1000, 50, 10), LONGEST_BUSY_POLL);
	assert_int_equal(alternate(5, 50, 5 * MILLISECOND), LONGEST_BUSY_POLL);
	alternate(1, 50, MOST_POLL_CREDIT);
	assert_int_equal(alternate(1, 50, 10), 0);
}
