/* The scaling of cores, against a model fast path with a given load that obeys each request. */
#include "slowpath/supervisor/scaling.h"

#include "tests/unit/rig/test.h"

#define INTERVAL (100 * MILLISECOND)

static struct daemon_shm *shm;
static struct scaling scaling;
static uint64_t now;
static uint32_t wakes, changes;
static bool obeys;

static void restart(uint32_t limit, double add_below, double remove_above)
{
	const struct scaling_policy policy = { limit, add_below, remove_above, INTERVAL };

	scaling_start(&scaling, &policy, shm, now);
	shm->cores_active = 1;
	shm->cores_limit = limit;
}

static int begin(void **state UNUSED)
{
	shm = sparse_alloc(sizeof(*shm));
	now = SECOND;
	obeys = true;
	restart(4, 0.2, 1.25);
	return 0;
}

static int end(void **state UNUSED)
{
	sparse_free(shm, sizeof(*shm));
	return 0;
}

/* Adds busy time to a core. Returns whether it passes its alarm, and so wakes acceld. */
static bool work(struct core_state *own, uint64_t time)
{
	own->busy += time;
	if (!time || own->busy < own->alarm)
		return false;
	own->alarm = NEVER;
	return true;
}

/* Offers work for @percent of a core, and returns how many are active after @duration. */
static uint32_t offer(uint32_t percent, uint64_t duration)
{
	wakes = changes = 0;
	for (uint64_t stop = now + duration; now < stop;) {
		uint64_t each =
			min_of(percent * MILLISECOND / 100 / shm->cores_active, MILLISECOND);
		bool rung = false;

		now += MILLISECOND;
		for (uint32_t index = 0; index < shm->cores_active; index++)
			rung |= work(&shm->fast[index], each);
		if (!rung && now < scaling_deadline(&scaling))
			continue;
		wakes++;
		changes += scaling_serve(&scaling, now);
		if (obeys && shm->cores_wanted)
			shm->cores_active = atomic_exchange(&shm->cores_wanted, 0);
	}
	return shm->cores_active;
}

#define TEST_SCALING(name) TEST_WITH(name, begin, end)

TEST_SCALING(a_core_is_added_when_less_than_a_fifth_of_one_is_idle)
{
	assert_int_equal(offer(79, 10 * SECOND), 1);
	assert_int_equal(offer(81, 3 * INTERVAL), 2);
	assert_int_equal(offer(179, 10 * SECOND), 2);
	assert_int_equal(changes, 0);
	assert_int_equal(offer(181, 2 * INTERVAL), 3);
}

TEST_SCALING(a_core_is_removed_when_more_than_one_and_a_quarter_are_idle)
{
	assert_int_equal(offer(100, SECOND), 2);
	assert_int_equal(offer(76, 10 * SECOND), 2);
	assert_int_equal(changes, 0);
	assert_int_equal(offer(74, 2 * INTERVAL), 1);
	offer(74, 10 * SECOND);
	assert_int_equal(changes, 0);
}

TEST_SCALING(cores_change_one_in_an_interval_and_within_the_limit)
{
	for (uint32_t cores = 2; cores <= 4; cores++)
		assert_int_equal(offer(800, INTERVAL), cores);
	assert_int_equal(offer(800, SECOND), 4);
	for (uint32_t cores = 3; cores; cores--)
		assert_int_equal(offer(0, INTERVAL), cores);
	assert_int_equal(offer(0, SECOND), 1);
}

TEST_SCALING(an_idle_daemon_never_wakes_and_a_load_is_still_noticed)
{
	offer(100, SECOND);
	offer(0, SECOND);
	offer(0, 600 * SECOND);
	assert_int_equal(wakes, 0);
	offer(1, 80 * SECOND);
	assert_in_range(wakes, 9, 10);
	assert_int_equal(offer(100, 2 * INTERVAL), 2);
}

TEST_SCALING(cores_that_are_kept_while_idle_wake_nobody_either)
{
	restart(4, 1.5, 8);
	assert_int_equal(offer(0, SECOND), 2);
	offer(0, 600 * SECOND);
	assert_int_equal(wakes, 0);
	assert_int_equal(offer(60, 3 * INTERVAL), 3);
}

TEST_SCALING(with_one_cpu_there_is_nothing_to_decide)
{
	restart(1, 0.2, 1.25);
	assert_int_equal(scaling_deadline(&scaling), NEVER);
	assert_int_equal(offer(100, SECOND), 1);
	assert_int_equal(changes, 0);
}

TEST_SCALING(a_request_stands_until_it_is_answered_and_is_repeated_if_refused)
{
	obeys = false;
	offer(100, SECOND);
	assert_int_equal(changes, 1);
	assert_int_equal(shm->cores_wanted, 2);
	shm->cores_wanted = 0;
	obeys = true;
	assert_int_equal(offer(100, INTERVAL), 2);
}

TEST_SCALING(a_new_fast_path_inherits_no_load_and_no_request)
{
	obeys = false;
	offer(100, SECOND);
	restart(4, 0.2, 1.25);
	obeys = true;
	assert_int_equal(offer(0, SECOND), 1);
	assert_int_equal(changes, 0);
}
