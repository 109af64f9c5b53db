/* When a core may park for a thread's turn. */
#include "fastpath/worker/parking.h"

#include "tests/unit/rig/test.h"

static struct parking parking;
static uint64_t now;

/* Has one park time out on a blocked thread. Returns how long the ban that follows lasts. */
static uint64_t ban_after_blocked_thread(void)
{
	uint64_t start = now;

	parking_begin_turn(&parking);
	assert_false(parking_timed_out(&parking, false, now));
	while (!parking_is_allowed(&parking, now))
		now += MILLISECOND;
	return now - start;
}

TEST(a_thread_that_blocks_in_every_turn_is_waited_for_ever_more_rarely)
{
	const uint64_t expected_ms[] = { 4, 16, 64, 256, 1024, 4000, 4000 };

	parking = (struct parking){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(expected_ms); i++)
		assert_int_equal(ban_after_blocked_thread(), expected_ms[i] * MILLISECOND);
}

TEST(a_thread_that_blocks_rarely_is_forgiven)
{
	parking = (struct parking){ 0 };
	for (int time = 0; time < 10; time++) {
		assert_int_equal(ban_after_blocked_thread(), SHORTEST_BAN);
		for (int park = 0; park < PARKS_TO_FORGIVE; park++)
			parking_was_woken(&parking);
	}
}

TEST(a_thread_that_keeps_posting_keeps_its_turn_for_a_bounded_time)
{
	parking = (struct parking){ 0 };
	for (int turn = 0; turn < 3; turn++) {
		parking_begin_turn(&parking);
		for (int park = 1; park < MOST_TIMEOUTS; park++)
			assert_true(parking_timed_out(&parking, true, now));
		assert_true(parking_is_allowed(&parking, now));
	}
	assert_false(parking_timed_out(&parking, true, now));
	assert_false(parking_is_allowed(&parking, now));
}
