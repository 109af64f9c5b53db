#include "shim/elide/meter.h"

#include <inttypes.h>

#include "shim/elide/ab_test.h"
#include "shim/elide/policy.h"
#include "shim/elide/views.h"
#include "shim/runtime/call.h"
#include "shim/runtime/mutex.h"
#include "shim/runtime/report.h"

/* The sizes of a slice of the input. One must span several rounds of a server's event loop. */
#define SHORTEST_SLICE ((size_t)4 * MIB)
#define USUAL_SLICE ((size_t)16 * MIB)
/* Elapsed time beyond this many times the CPU time is idleness, which neither mode can change. */
#define MOST_WALL_PER_CPU 3

/* How much may be copied after the last input, for meter_covers_copy(). */
#define COVERED_BYTES ((size_t)256 * MIB)

static _Atomic size_t copied_since_input, input_bytes, slice_bytes = SHORTEST_SLICE;
static _Atomic bool restarting = true;

/* Protects `test` and `slice_start`. It is only ever tried, so no thread waits for it. */
static struct mutex lock;
static struct ab_test test;
static struct moment {
	uint64_t wall, cpu;
	bool steady;
} slice_start;

static uint64_t nanoseconds(clockid_t clock)
{
	struct timespec time = { 0 };

	sys(SYS_clock_gettime, clock, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/*
 * A slice's cost, in nanoseconds. Elapsed time shows the throughput of a server that is the
 * bottleneck, including the work of the kernel and the fast path. Where the clients set the pace,
 * only the CPU time differs between the modes.
 */
static uint64_t cost_between(struct moment start, struct moment end)
{
	uint64_t cpu = end.cpu - start.cpu;

	return 2 * min_of(end.wall - start.wall, MOST_WALL_PER_CPU * cpu) + cpu;
}

/*
 * The size of a slice, given @lazy bytes of lazy memory. That tells how many buffers the program
 * goes through. Where they are few, shorter slices will do. Where they are many, half a test must
 * still use each of them about twice.
 */
static size_t slice_for(size_t lazy)
{
	return max_of(clamp(4 * lazy, SHORTEST_SLICE, USUAL_SLICE), 2 * lazy / AB_SLICES);
}

/* Whether much of a slice of @bytes went to buffers that had first to be dropped. */
static bool is_warming_up(size_t bytes)
{
	static size_t most_lazy;
	size_t lazy = load_relaxed(&views.bytes), before = most_lazy;

	most_lazy = elision_runs() ? max_of(lazy, before) : 0;
	return lazy > before + bytes / 4;
}

static void end_slice(size_t bytes)
{
	struct moment now = { nanoseconds(CLOCK_MONOTONIC), nanoseconds(CLOCK_PROCESS_CPUTIME_ID) };
	enum ab_phase before = test.phase;
	bool steady = !is_warming_up(bytes) && slice_start.steady;

	if (atomic_exchange(&restarting, false))
		test = (struct ab_test){ 0 };
	else if (slice_start.wall)
		ab_test_record(&test, cost_between(slice_start, now), bytes, steady);
	slice_start = now;
	slice_start.steady = test.copying != elision_runs();
	if (!test.copying && elision_runs())
		store_relaxed(&slice_bytes, slice_for(load_relaxed(&views.bytes)));
	if (before == AB_SECOND_HALF && test.phase == AB_WAITING) {
		tally(elision_tests_won, !test.copying);
		tally(elision_tests_lost, test.copying);
		log_at(LOG_INFO, "measured %" PRIu64 "%% of the cost of copying with elision",
		       100 * test.eliding_cost / max_of(test.copying_cost, (uint64_t)1));
	}
	policy_follow_test(test.copying, test.phase != AB_WAITING);
}

static bool is_metering(void)
{
	if (!policy_is_under_test())
		return false;
	if (!policy_is_active())
		return true;
	/*
	 * No test while extents lie in the write log's pool file: references to them also save log
	 * space and wear, which time does not show.
	 */
	return !extents_held_in_store() && (elision_runs() || !load_relaxed(&restarting));
}

void meter_input(size_t length)
{
	if (length < METERED_READ)
		return;
	if (load_relaxed(&copied_since_input))
		store_relaxed(&copied_since_input, 0);
	if (!is_metering())
		return;
	if (atomic_fetch_add(&input_bytes, length) + length < load_relaxed(&slice_bytes) &&
	    !load_relaxed(&restarting))
		return;
	call_enter();
	if (mutex_trylock(&lock, RANK_ELIDE_METER)) {
		end_slice(atomic_exchange(&input_bytes, 0));
		mutex_unlock(&lock);
	}
	call_leave();
}

bool meter_covers_copy(size_t length)
{
	size_t copied = load_relaxed(&copied_since_input);

	if (copied >= COVERED_BYTES)
		return false;
	store_relaxed(&copied_since_input, copied + length);
	return true;
}

void meter_after_fork_in_child(void)
{
	lock = (struct mutex){ 0 };
	slice_start.wall = 0;
}

void meter_restart(void)
{
	store_relaxed(&restarting, true);
}
