/* When a connection is worth taking over, and when it no longer is. */
#include "shim/socket/evidence.h"

#include "tests/unit/rig/test.h"

#define GIVE_UP 100000

static struct evidence evidence;
static uint64_t now;

static int begin(void **state UNUSED)
{
	evidence = (struct evidence){ 0 };
	/* By then the process's failures in the last test are forgotten. */
	now += 1000 * SECOND;
	return 0;
}

#define TEST_NEW(name) TEST_WITH(name, begin, NULL)

/* Counts one call as the hooks do. Returns whether the connection has proved busy. */
static bool call(size_t bytes, bool is_write)
{
	return evidence_add(&evidence, bytes, is_write) && evidence_is_busy(&evidence, now);
}

/* How many small exchanges, @gap microseconds apart, make the connection busy; or GIVE_UP. */
static uint32_t exchanges_until_busy(uint64_t gap)
{
	uint32_t count = 1;

	for (; count < GIVE_UP && !call(100, true) && !call(100, false); count++)
		now += gap;
	return count;
}

static uint32_t writes_until_busy(size_t bytes)
{
	uint32_t count = 1;

	while (count < GIVE_UP && !call(bytes, true))
		count++;
	return count;
}

TEST_NEW(a_dozen_quick_exchanges_are_enough)
{
	assert_int_equal(exchanges_until_busy(MILLISECOND), 12);
	assert_int_equal(exchanges_until_busy(20 * MILLISECOND), 12);
}

TEST_NEW(slow_exchanges_are_never_enough)
{
	assert_int_equal(exchanges_until_busy(25 * MILLISECOND), GIVE_UP);
}

TEST_NEW(a_slow_past_delays_a_takeover_by_one_count_at_most)
{
	call(100, false);
	now += 3600 * SECOND;
	assert_in_range(exchanges_until_busy(MILLISECOND), 13, 24);
}

TEST_NEW(a_megabyte_is_enough_in_one_call_or_many)
{
	assert_int_equal(writes_until_busy(MIB), 1);
	assert_int_equal(writes_until_busy(64 * KIB), 16);
	assert_int_equal(writes_until_busy(INT32_MAX), 1);
}

TEST_NEW(small_messages_in_one_direction_need_a_few_hundred)
{
	assert_in_range(writes_until_busy(100), 200, 300);
}

TEST_NEW(the_clock_is_needed_only_at_the_start_and_the_end_of_a_count)
{
	assert_true(evidence_add(&evidence, 1, false));
	for (uint32_t i = 2; i < BUSY_POINTS; i++)
		assert_false(evidence_add(&evidence, 1, false));
	assert_true(evidence_add(&evidence, 1, false));
}

TEST_NEW(each_takeover_that_has_not_paid_doubles_the_evidence_up_to_a_limit)
{
	for (uint32_t failures = 1; failures < 300; failures++) {
		uint32_t points = BUSY_POINTS << min_of(failures, 8u);

		evidence_note_end(&evidence, (struct gain){ .accelerated = 10 });
		assert_in_range(exchanges_until_busy(MILLISECOND), points / 22, points / 22 + 2);
	}
}

TEST_NEW(a_takeover_that_has_paid_clears_the_failures)
{
	evidence_note_end(&evidence, (struct gain){ 0 });
	evidence_note_end(&evidence, (struct gain){ .accelerated = 1000, .by_kernel = 1000 });
	assert_int_equal(exchanges_until_busy(MILLISECOND), 12);
}

TEST_NEW(a_takeover_whose_calls_mostly_went_through_the_kernel_has_not_paid)
{
	evidence_note_end(&evidence, (struct gain){ .accelerated = 1000, .by_kernel = 1001 });
	assert_in_range(exchanges_until_busy(MILLISECOND), 744, 746);
}

TEST_NEW(connections_that_close_too_soon_raise_the_threshold_for_the_next_ones_for_a_while)
{
	/* Many that have met the same threshold raise it only once. */
	for (int i = 0; i < 50; i++)
		evidence_note_close(&evidence, (struct gain){ .accelerated = 10 }, now);
	assert_int_equal(exchanges_until_busy(100), 24);
	evidence_note_close(&evidence, (struct gain){ 0 }, now);
	assert_in_range(exchanges_until_busy(100), 47, 48);
	now += 2 * SECOND;
	assert_int_equal(exchanges_until_busy(100), 12);
}

TEST_NEW(a_connection_that_has_paid_before_its_close_raises_nothing)
{
	evidence_note_close(&evidence, (struct gain){ .accelerated = 1000 }, now);
	assert_int_equal(exchanges_until_busy(100), 12);
}

TEST_NEW(a_hold_off_rules_a_takeover_out_until_it_ends)
{
	evidence_hold_off(&evidence, now, SECOND);
	assert_in_range(exchanges_until_busy(MILLISECOND), 1000, 1013);
}

TEST_NEW(stalls_hold_off_for_longer_after_each_failure)
{
	evidence_note_end(&evidence, (struct gain){ 0 });
	evidence_note_end(&evidence, (struct gain){ 0 });
	evidence_note_stalls(&evidence, now);
	assert_in_range(exchanges_until_busy(MILLISECOND), 4000, 4048);
}

TEST(a_takeover_goes_on_at_half_the_rate_that_began_it)
{
	assert_true(evidence_still_pays((struct gain){ .accelerated = 12 }));
	assert_true(evidence_still_pays((struct gain){ .accelerated = 6, .by_kernel = 6 }));
	assert_false(evidence_still_pays((struct gain){ .accelerated = 11 }));
	assert_false(evidence_still_pays((struct gain){ .accelerated = 5, .by_kernel = 10 }));
	assert_false(evidence_still_pays((struct gain){ .accelerated = 100, .by_kernel = 500 }));
}

static struct observation agreeing(void)
{
	return (struct observation){ .by_hooks = { 100, 200 }, .by_kernel = { 100, 200 } };
}

TEST_NEW(bytes_that_pass_the_hooks_rule_a_takeover_out_while_they_go_on)
{
	struct observation seen = agreeing();

	assert_true(evidence_hooks_see_all(&evidence, &seen));
	seen.by_kernel.read++;
	assert_false(evidence_hooks_see_all(&evidence, &seen));
	seen.by_kernel.written++;
	assert_false(evidence_hooks_see_all(&evidence, &seen));
	seen.by_kernel.read += 50;
	seen.by_hooks.read += 50;
	assert_true(evidence_hooks_see_all(&evidence, &seen));
}

TEST_NEW(counts_that_are_set_from_the_kernels_agree_at_once)
{
	struct observation seen = agreeing();

	seen.by_kernel.read++;
	assert_false(evidence_hooks_see_all(&evidence, &seen));
	seen.by_hooks = seen.by_kernel;
	evidence_forget_unseen(&evidence);
	assert_true(evidence_hooks_see_all(&evidence, &seen));
}

TEST_NEW(a_flag_that_was_changed_past_the_hooks_rules_a_takeover_out)
{
	struct observation seen = agreeing();

	seen.is_waited_for = seen.nonblocking_by_kernel = true;
	assert_false(evidence_hooks_see_all(&evidence, &seen));
	seen.nonblocking_by_hooks = true;
	assert_true(evidence_hooks_see_all(&evidence, &seen));
}

TEST_NEW(a_reader_that_does_not_block_must_wait_in_a_hook)
{
	struct observation seen = agreeing();

	seen.nonblocking_by_hooks = seen.nonblocking_by_kernel = true;
	assert_false(evidence_hooks_see_all(&evidence, &seen));
	seen.by_hooks.read = seen.by_kernel.read = 0;
	assert_true(evidence_hooks_see_all(&evidence, &seen));
}

TEST_NEW(only_large_calls_make_a_busy_connection_bulk)
{
	for (uint32_t calls = 0; calls < 2 * PAYING_CALLS_IN_PERIOD; calls++)
		call(16 * KIB, calls % 2);
	while (!call(16 * KIB, false) && !call(5, true))
		continue;
	assert_true(evidence.loses_on_interface);
	while (!call(KIB, false) && !call(KIB, true))
		continue;
	assert_false(evidence.loses_on_interface);
}

/* Makes small exchanges for two seconds. Returns whether the last verdict was for the kernel. */
static bool loses_at_rate(uint32_t exchanges_per_second)
{
	for (uint32_t made = 0; made < 2 * exchanges_per_second; made++) {
		call(100, true);
		call(100, false);
		now += SECOND / exchanges_per_second;
	}
	return evidence.loses_on_interface;
}

TEST_NEW(an_interface_needs_a_process_with_500_exchanges_a_second)
{
	assert_true(loses_at_rate(400));
	assert_false(loses_at_rate(600));
	assert_true(loses_at_rate(400));
}

/* For how long the fast path keeps a process that makes so many calls, or NEVER. */
static uint64_t stay_at_rate(uint32_t calls_per_second)
{
	const uint64_t start = now;

	while (now < start + 10 * SECOND) {
		now += CALLS_PER_COUNT * SECOND / calls_per_second;
		if (evidence_add_calls(now))
			return now - start;
	}
	return NEVER;
}

TEST_NEW(a_process_that_slows_down_goes_back_but_one_that_pauses_does_not)
{
	loses_at_rate(10000);
	assert_int_equal(stay_at_rate(400), NEVER);
	now += 3600 * SECOND;
	assert_int_equal(stay_at_rate(20000), NEVER);
	assert_in_range(stay_at_rate(100), SECOND, 2 * SECOND);
}

TEST(large_values_among_many_small_calls_send_no_connection_back)
{
	uint32_t bulk = 0;

	for (int value = 0; value < 100; value++) {
		assert_false(evidence_add_bulk(&bulk, MIB));
		for (int small = 0; small < 300; small++)
			assert_false(evidence_add_bulk(&bulk, 100));
	}
}

TEST(a_run_of_large_calls_sends_a_connection_back_whatever_came_before)
{
	uint32_t bulk = 0, calls = 0;

	for (int small = 0; small < 100000; small++)
		evidence_add_bulk(&bulk, 100);
	while (!evidence_add_bulk(&bulk, 64 * KIB) && calls < GIVE_UP)
		calls++;
	assert_int_equal(calls, BULK_LIMIT / (64 * KIB - LARGE_CALL_BYTES));
}
