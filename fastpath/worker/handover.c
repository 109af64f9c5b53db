/* The fast path's side of common/abi/handover.h. */
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "common/base/message.h"
#include "fastpath/worker/worker.h"

/*
 * For how many microseconds the fast path tries to begin a thread's turn by yielding, before it
 * parks.
 */
#define YIELD_TIME 2

/*
 * A thread that has yielded may get work from acceld or the kernel, so it is given a turn after
 * this many microseconds.
 */
#define LONGEST_YIELD 20

static struct handover *record_of(struct worker *worker, uint32_t program)
{
	return &worker->engine.programs[program].arena->handovers[worker->cpu];
}

void handover_update_presence(struct worker *worker)
{
	struct engine *engine = &worker->engine;

	worker->cpu = (uint32_t)sched_getcpu() % HANDOVER_CPUS;
	worker->shares_cpu = false;
	for (uint32_t i = 0; i < engine->polled_count; i++) {
		struct handover *handover = record_of(worker, engine->polled[i]);

		store_relaxed(&handover->fast_path_seen_at, (uint32_t)engine->now);
		worker->shares_cpu |=
			seen_within(&handover->thread_seen_at, engine->now, PRESENCE_TIME);
	}
}

/*
 * The record of the program that the fast path may wait for, or NULL. Any program can claim to
 * share the CPU, so the fast path waits for one only while it polls no other.
 */
static struct handover *sole_record(struct worker *worker)
{
	return worker->engine.polled_count == 1 ? record_of(worker, worker->engine.polled[0])
						: NULL;
}

static bool is_threads_turn(struct worker *worker)
{
	struct handover *handover = sole_record(worker);

	return handover && load_relaxed(&handover->state) == THREADS_TURN;
}

void handover_offer(struct worker *worker)
{
	struct handover *handover = sole_record(worker);

	if (handover && handover_change(handover, THREAD_YIELDED, THREADS_TURN))
		parking_begin_turn(&worker->parking);
}

void handover_offer_to_sleeper(struct worker *worker, uint32_t program, uint32_t ready_set)
{
	struct arena *arena = worker->engine.programs[program].arena;

	if (load_relaxed(&arena->ready_sets[ready_set].cpu) == worker->cpu &&
	    sole_record(worker) == record_of(worker, program)) {
		store_relaxed(&sole_record(worker)->state, THREADS_TURN);
		parking_begin_turn(&worker->parking);
	}
}

bool handover_is_due(struct worker *worker)
{
	struct handover *handover = sole_record(worker);

	if (handover && !seen_within(&handover->thread_seen_at, worker->engine.now, LONGEST_YIELD))
		handover_offer(worker);
	return is_threads_turn(worker);
}

static void yield(struct worker *worker)
{
	uint64_t before = worker->engine.now;

	if (worker->shares_cpu)
		handover_update_presence(worker);
	worker_unlock(worker);
	sched_yield();
	worker_lock(worker);
	worker->engine.now = clock_now();
	busy_poll_yielded(&worker->busy_poll, before, worker->engine.now);
}

/*
 * Returns when a park should time out. To arm or cancel the CPU's earliest timer, the kernel must
 * reprogram the timer hardware, which in a virtual machine costs more than the park itself. So
 * consecutive parks share one deadline, and a timerfd that nobody reads stays armed just before it.
 * The park's own timer is then never the earliest.
 */
static struct timespec park_deadline(struct worker *worker)
{
	if (worker->park_deadline < worker->engine.now + LONGEST_PARK / 2) {
		struct itimerspec ahead = { .it_value = to_timespec(worker->engine.now +
								    LONGEST_PARK - 1) };

		timerfd_settime(worker->park_timer, TFD_TIMER_ABSTIME, &ahead, NULL);
		worker->park_deadline = worker->engine.now + LONGEST_PARK;
	}
	return to_timespec(worker->park_deadline);
}

static void park(struct worker *worker)
{
	const struct timespec deadline = park_deadline(worker);
	struct handover *handover = sole_record(worker);
	bool goes_on;

	store_relaxed(&handover->thread_posted, false);
	if (!handover_change(handover, THREADS_TURN, FAST_PATH_PARKED))
		return;
	worker_unlock(worker);
	stat_add(worker->engine.stats, fastpath_parks, 1);
	sys(SYS_futex, &handover->state, FUTEX_WAIT_BITSET, FAST_PATH_PARKED, &deadline, NULL,
	    FUTEX_BITSET_MATCH_ANY);
	worker_lock(worker);
	worker->engine.now = clock_now();

	/* The first core may have unmapped the arena meanwhile. */
	handover = sole_record(worker);
	if (!handover || load_relaxed(&handover->state) != FAST_PATH_PARKED) {
		parking_was_woken(&worker->parking);
		return;
	}
	goes_on = parking_timed_out(&worker->parking, load_relaxed(&handover->thread_posted),
				    worker->engine.now);
	handover_change(handover, FAST_PATH_PARKED, goes_on ? THREADS_TURN : NO_THREAD);
}

void handover_step_aside(struct worker *worker)
{
	uint64_t park_at = worker->engine.now + YIELD_TIME;
	bool may_park = parking_is_allowed(&worker->parking, worker->engine.now);

	do
		yield(worker);
	while (may_park && worker->engine.now < park_at && is_threads_turn(worker));
	if (may_park && is_threads_turn(worker))
		park(worker);
}
