/* Which silences of the fast path count as a hang. */
#include "slowpath/supervisor/watchdog.h"

#include <unistd.h>

#include "tests/unit/rig/test.h"

#define FAR_LONGER (600 * SECOND)

static struct watchdog watchdog;
static struct daemon_shm *shm;
static uint64_t now;
static uint32_t probes;

/* A thread's id is its core's index. */
static struct thread {
	struct thread_report report;
	uint64_t beats_every, beaten_at; /* no heartbeat if beats_every is 0 */
	uint32_t cpu_percent;
} threads[MAX_CORES];

static struct thread_report probe(pid_t process UNUSED, pid_t thread)
{
	probes++;
	return threads[thread].report;
}

static int with_two_busy_cores(void **state UNUSED)
{
	shm = sparse_alloc(sizeof(*shm));
	shm->cores_active = 2;
	for (int index = 0; index < 2; index++) {
		shm->fast[index].thread = index;
		threads[index] = (struct thread){ { THREAD_RUNNABLE, 0 }, 1, 0, 100 };
	}
	now = probes = 0;
	watchdog_start(&watchdog, shm, 0, probe, now);
	return 0;
}

static int end(void **state UNUSED)
{
	sparse_free(shm, sizeof(*shm));
	return 0;
}

#define WATCHDOG_TEST(name) TEST_WITH(name, with_two_busy_cores, end)

static void silence(int index, enum thread_state state, uint32_t cpu_percent)
{
	threads[index].report.state = state;
	threads[index].beats_every = 0;
	threads[index].cpu_percent = cpu_percent;
}

static bool check_after(uint64_t time, bool ready)
{
	now += time;
	for (int index = 0; index < 2; index++) {
		struct thread *thread = &threads[index];

		thread->report.cpu_time += time * thread->cpu_percent / 100;
		if (thread->beats_every && now - thread->beaten_at >= thread->beats_every)
			shm->fast[index].heartbeat = (uint32_t)(thread->beaten_at = now);
	}
	return watchdog_check(&watchdog, ready, now);
}

static uint64_t time_to_alarm(bool ready)
{
	for (uint64_t start = now; now - start < FAR_LONGER;) {
		if (check_after(WATCHDOG_INTERVAL, ready))
			return now - start;
	}
	return NEVER;
}

WATCHDOG_TEST(idle_and_parked_cores_are_not_even_probed)
{
	silence(1, THREAD_ASLEEP, 0);
	silence(0, THREAD_ASLEEP, 0);
	threads[0].beats_every = LONGEST_SLEEP + 1;
	shm->cores_active = 1;
	assert_int_equal(time_to_alarm(true), NEVER);
	assert_int_equal(probes, 0);
}

WATCHDOG_TEST(one_core_that_spins_is_a_hang)
{
	silence(1, THREAD_RUNNABLE, 100);
	assert_int_equal(time_to_alarm(true), 3 * SECOND);
}

WATCHDOG_TEST(a_core_that_spins_on_a_tenth_of_a_cpu_is_a_hang)
{
	silence(1, THREAD_RUNNABLE, 10);
	assert_in_range(time_to_alarm(true), 15 * SECOND, 17 * SECOND);
}

WATCHDOG_TEST(one_core_that_sleeps_for_good_is_a_hang)
{
	silence(1, THREAD_ASLEEP, 0);
	assert_int_equal(time_to_alarm(true), 2500 * MILLISECOND);
}

WATCHDOG_TEST(a_starved_core_is_no_hang_and_nor_is_one_that_waits_for_it)
{
	silence(0, THREAD_ASLEEP, 0);
	silence(1, THREAD_RUNNABLE, 0);
	assert_int_equal(time_to_alarm(true), NEVER);
	assert_false(watchdog_is_overdue(&watchdog, FAR_LONGER, now));
}

WATCHDOG_TEST(a_pause_of_any_length_counts_as_one_check)
{
	silence(0, THREAD_ASLEEP, 0);
	silence(1, THREAD_ASLEEP, 0);
	for (int pauses = 0; pauses < 4; pauses++)
		assert_false(check_after(FAR_LONGER, true));
	assert_false(watchdog_is_overdue(&watchdog, FAR_LONGER, now));
}

WATCHDOG_TEST(a_live_fast_path_must_still_not_keep_acceld_waiting)
{
	assert_int_equal(time_to_alarm(true), NEVER);
	assert_false(watchdog_is_overdue(&watchdog, SECOND, now));
	assert_true(watchdog_is_overdue(&watchdog, 6 * SECOND, now));
}

WATCHDOG_TEST(without_proc_the_verdict_takes_longer)
{
	silence(0, THREAD_UNKNOWN, 0);
	assert_int_equal(time_to_alarm(true), 13 * SECOND);
}

WATCHDOG_TEST(a_start_may_take_a_minute)
{
	assert_in_range(time_to_alarm(false), 60 * SECOND, 61 * SECOND);
}

WATCHDOG_TEST(a_start_that_is_stopped_is_a_hang)
{
	silence(0, THREAD_STOPPED, 0);
	assert_int_equal(time_to_alarm(false), 1500 * MILLISECOND);
}

TEST(proc_tells_the_state_and_the_cpu_time)
{
	const uint64_t tick = SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
	struct thread_report report;

	while ((uint64_t)clock() < 5 * tick)
		continue;
	report = probe_thread(getpid(), gettid());
	assert_int_equal(report.state, THREAD_RUNNABLE);
	assert_in_range(report.cpu_time, 2 * tick, (uint64_t)clock() + tick);
	assert_int_equal(probe_thread(getpid(), 0).state, THREAD_UNKNOWN);
}
