/* How many sockets a program gets in each wake batch on a shared CPU. */
#include "fastpath/worker/wake_batch.h"

#include "tests/unit/rig/test.h"

static struct wake_batch wake_batch;
static uint64_t now;

static uint32_t next_batch(uint32_t waiting, uint64_t busy, uint64_t idle)
{
	now += busy + idle;
	wake_batch.idle = idle;
	return wake_batch_begin(&wake_batch, waiting, now);
}

TEST(a_convoy_is_cut_in_two_and_the_halves_stay_apart)
{
	wake_batch = (struct wake_batch){ .last_size = 60, .began_at = now };
	assert_int_equal(next_batch(60, 50, 50), 60);
	assert_int_equal(next_batch(60, 50, 50), 30);
	for (int batch = 0; batch < 10; batch++)
		assert_int_equal(next_batch(30, 25, 2), 30);
}

TEST(one_hiccup_cuts_nothing)
{
	wake_batch = (struct wake_batch){ .last_size = 30, .began_at = now };
	assert_int_equal(next_batch(30, 25, 500), 30);
	assert_int_equal(next_batch(30, 25, 2), 30);
	assert_int_equal(next_batch(30, 25, 500), 30);
}

TEST(uneven_halves_are_evened)
{
	wake_batch = (struct wake_batch){ .last_size = 10, .began_at = now };
	assert_int_equal(next_batch(50, 10, 0), 30);
	assert_int_equal(next_batch(30, 25, 0), 30);
}

TEST(a_few_sockets_or_a_busy_core_get_no_extra_batch)
{
	for (uint32_t waiting = 1; waiting < 2 * SMALLEST_WAKE_BATCH; waiting++)
		assert_int_equal(next_batch(waiting, 5, 1000), waiting);
	wake_batch.last_size = 100;
	for (int batch = 0; batch < 10; batch++)
		assert_int_equal(next_batch(100, 500, 200), 100);
}

TEST(the_cpu_is_kept_only_briefly_after_a_large_batch)
{
	wake_batch = (struct wake_batch){ .last_size = 10 };
	wake_batch_end(&wake_batch, now);
	assert_int_equal(wake_batch.keep_until, now + 9);
	wake_batch.last_size = 1000;
	wake_batch_end(&wake_batch, now);
	assert_in_range(wake_batch.keep_until, now + 9, now + LONGEST_KEEP);
}
