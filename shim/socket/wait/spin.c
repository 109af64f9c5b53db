/*
 * Busy-polling, the first part of a wait: the thread yields and looks again. common/abi/handover.h
 * explains how it shares a CPU with the fast path.
 */
#include "shim/socket/wait/spin.h"

#include <linux/futex.h>
#include <sched.h>

#include "shim/daemon/pin.h"
#include "shim/daemon/session.h"

/*
 * The most microseconds for which a thread yields in vain before it sleeps, to let the fast path
 * run. A sleep costs about as much.
 */
#define YIELD_TIME 6

static struct handover *own_record(void)
{
	return &session.arena->handovers[self.cpu];
}

/*
 * Ends the thread's turn on the CPU where it last waited. Returns true if the fast path was parked
 * there, and has been woken.
 */
static bool end_turn(enum handover_state state)
{
	struct handover *handover = session.arena ? own_record() : NULL;

	if (!handover || load_relaxed(&handover->state) == state ||
	    atomic_exchange(&handover->state, state) != FAST_PATH_PARKED)
		return false;
	sys(SYS_futex, &handover->state, FUTEX_WAKE, 1);
	return true;
}

/* A fast path must not wait for the thread on a CPU that the thread has left. */
static void follow_migration(void)
{
	uint32_t cpu = (uint32_t)sched_getcpu() % HANDOVER_CPUS;

	if (unlikely(self.cpu != cpu)) {
		end_turn(NO_THREAD);
		self.cpu = (uint16_t)cpu;
	}
}

/*
 * Whether the fast path is on this CPU, and the thread's yields have not let it run. The first
 * yield of a wait gets no second try, since the thread's replies are waiting to be sent.
 */
static bool holds_up_fast_path(const struct spin *spin)
{
	_Atomic uint32_t *seen_at = &own_record()->fast_path_seen_at;
	const uint32_t tried_for =
		(uint32_t)min_of(spin->now - spin->began_at, (uint64_t)YIELD_TIME);

	return tried_for && seen_within(seen_at, spin->now, PRESENCE_TIME) &&
	       !seen_within(seen_at, spin->now, tried_for);
}

/*
 * Polling rings is paid for from a credit, in microseconds. A spin that finds work earns what it
 * has saved: a segment through the kernel, a sleep and a wake-up, in CPU time and delay together.
 * So a thread spins only while that pays, and not through the gaps of light traffic or while other
 * tasks use its turns.
 */
#define CREDIT_FOR_WORK 50
#define MOST_CREDIT 1000
/* A shorter spin is not begun. Each wait without one earns a microsecond, towards another try. */
#define LEAST_CREDIT 40

/*
 * A thread that has its CPU to itself yields only this often, since a look costs less than a yield.
 */
#define YIELD_INTERVAL 5
/* A yield that takes this long has let another task run. */
#define SWITCH_TIME 3

static _Thread_local struct {
	int credit;
	bool shares_cpu;
	uint64_t yielded_at;
} rings;

static void begin_ring_spin(struct spin *spin)
{
	pin_on_wait(spin->now);
	spin->began_at = rings.yielded_at = spin->now;
	if (rings.credit < LEAST_CREDIT)
		rings.credit++;
	else if (spin->now >= self.busy_poll.resume_at)
		spin->until = spin->now + (uint64_t)min_of(rings.credit, BUSY_POLL_TIME);
}

static bool ring_spin_step(struct spin *spin)
{
	const uint64_t before = spin->now;
	bool yields;

	if (!spin->began_at)
		begin_ring_spin(spin);
	spin->yielded = before < spin->until;
	if (!spin->yielded)
		return false;
	yields = rings.shares_cpu || before - rings.yielded_at >= YIELD_INTERVAL;
	if (yields)
		sys(SYS_sched_yield);
	spin->now = clock_now();
	rings.credit -= (int)min_of(spin->now - before, (uint64_t)BUSY_POLL_TIME);
	if (yields) {
		rings.yielded_at = spin->now;
		rings.shares_cpu = spin->now - before >= SWITCH_TIME;
		busy_poll_yielded(&self.busy_poll, before, spin->now);
	}
	return true;
}

bool spin_step(struct spin *spin)
{
	uint64_t before = spin->now;

	if (spin->is_for_rings)
		return ring_spin_step(spin);

	if (!spin->began_at) {
		pin_on_wait(before);
		spin->began_at = before;
		spin->until = busy_poll_begin(&self.busy_poll, before);
	}
	follow_migration();
	if (session.arena)
		store_relaxed(&own_record()->thread_seen_at, (uint32_t)before);
	if (before >= spin->until || (session.arena && holds_up_fast_path(spin))) {
		spin_end(spin, false);
		spin->until = 0;
		end_turn(NO_THREAD);
		return false;
	}
	/* A woken fast path usually preempts the thread, so look for work again before yielding. */
	if (end_turn(THREAD_YIELDED)) {
		spin->now = clock_now();
		return true;
	}
	sys(SYS_sched_yield);
	spin->now = clock_now();
	spin->yielded = true;
	busy_poll_yielded(&self.busy_poll, before, spin->now);
	return true;
}

void spin_end(struct spin *spin, bool found_work)
{
	if (spin->yielded && spin->is_for_rings)
		rings.credit = min_of(rings.credit + found_work * CREDIT_FOR_WORK, MOST_CREDIT);
	else if (spin->yielded)
		busy_poll_end(&self.busy_poll, found_work);
	spin->yielded = false;
	if (spin->began_at && !spin->is_for_rings)
		follow_migration();
}
