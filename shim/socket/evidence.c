#include "shim/socket/evidence.h"

/* The most doublings of the points needed. A busy connection earns that many within a second. */
#define MOST_FAILURES 8

/* The calls of half a dozen exchanges. */
#define FEWEST_CALLS_IN_PERIOD 12
/* The further doublings after a takeover whose readers mostly slept. That seldom changes soon. */
#define FAILURES_FOR_SLEEPING 5
/* A takeover has paid for itself, with a margin, after this many accelerated calls. */
#define PAYING_CALLS 128

/*
 * When a connection closes before its takeover has paid, the whole process doubles the threshold
 * that this connection met. It undoes one doubling in each such time.
 */
#define DOUBLING_LIFE SECOND

/* Under ACCEL_TAKEOVER=random, one call in this many hands its connection back. */
#define RANDOM_MOVE_EVERY 8

static _Atomic uint64_t doubled_until;

/* The rate of the process's calls. A period lasts until the first count after its time is up. */
static struct {
	_Atomic uint64_t period_began;
	_Atomic uint32_t calls, calls_in_last_period, slow_periods;
} pace;

static void pace_add(uint32_t calls, uint64_t now)
{
	const uint64_t length = now - min_of(load_relaxed(&pace.period_began), now);

	calls += load_relaxed(&pace.calls);
	if (length < BUSY_PERIOD) {
		store_relaxed(&pace.calls, calls);
		return;
	}
	calls = (uint32_t)(calls * BUSY_PERIOD / length);
	store_relaxed(&pace.period_began, now);
	store_relaxed(&pace.calls, 0);
	store_relaxed(&pace.calls_in_last_period, calls);
	store_relaxed(&pace.slow_periods, calls < PAYING_CALLS_IN_PERIOD / 4
						  ? load_relaxed(&pace.slow_periods) + 1
						  : 0);
}

static bool pace_pays(void)
{
	return max_of(load_relaxed(&pace.calls), load_relaxed(&pace.calls_in_last_period)) >=
	       PAYING_CALLS_IN_PERIOD;
}

bool evidence_add_calls(uint64_t now)
{
	pace_add(CALLS_PER_COUNT, now);
	return load_relaxed(&pace.slow_periods) >= SLOW_PERIODS &&
	       load_relaxed(&pace.calls) < PAYING_CALLS_IN_PERIOD / 4;
}

static uint32_t process_doublings(uint64_t now)
{
	uint64_t left = max_of(load_relaxed(&doubled_until), now) - now;

	return (uint32_t)min_of((left + DOUBLING_LIFE - 1) / DOUBLING_LIFE,
				(uint64_t)MOST_FAILURES);
}

bool evidence_is_busy(struct evidence *evidence, uint64_t now)
{
	uint32_t doublings =
		max_of((uint32_t)load_relaxed(&evidence->failures), process_doublings(now));
	uint64_t since = load_relaxed(&evidence->since) ?: now;

	if (load_relaxed(&evidence->points) < BUSY_POINTS << doublings) {
		store_relaxed(&evidence->since, since);
		return false;
	}
	store_relaxed(&evidence->doublings, (uint8_t)doublings);
	pace_add(load_relaxed(&evidence->calls), now);
	store_relaxed(&evidence->loses_on_interface,
		      !pace_pays() ||
			      load_relaxed(&evidence->bytes) >=
				      (uint64_t)SMALL_CALL_BYTES * load_relaxed(&evidence->calls));
	store_relaxed(&evidence->points, 0);
	store_relaxed(&evidence->since, 0);
	return now - since <= BUSY_PERIOD << doublings &&
	       now >= load_relaxed(&evidence->not_before);
}

bool evidence_draws_move(uint64_t seed)
{
	static _Atomic uint64_t calls;
	uint64_t hash = (atomic_fetch_add(&calls, 1) + seed) * UINT64_C(0x9e3779b97f4a7c15);

	return !((hash ^ hash >> 29) * UINT64_C(0xbf58476d1ce4e5b9) >> 32 &
		 (RANDOM_MOVE_EVERY - 1));
}

bool evidence_hooks_see_all(struct evidence *evidence, const struct observation *seen)
{
	const struct byte_counts before = evidence->unseen;

	evidence->unseen = (struct byte_counts){ seen->by_kernel.read - seen->by_hooks.read,
						 seen->by_kernel.written - seen->by_hooks.written };
	if (evidence->unseen.read != before.read || evidence->unseen.written != before.written ||
	    seen->nonblocking_by_hooks != seen->nonblocking_by_kernel)
		return false;
	/* A program that reads without blocking must wait somewhere. */
	return seen->is_waited_for || !seen->nonblocking_by_kernel || !seen->by_kernel.read;
}

/* A call that goes through the kernel all the same costs more than without a takeover. */
static bool is_mostly_kernels(struct gain gain)
{
	return gain.by_kernel > gain.accelerated;
}

bool evidence_still_pays(struct gain in_period)
{
	return in_period.accelerated >= FEWEST_CALLS_IN_PERIOD / 2 &&
	       in_period.accelerated + in_period.by_kernel >= FEWEST_CALLS_IN_PERIOD &&
	       !is_mostly_kernels(in_period);
}

static bool has_paid(struct gain in_all)
{
	return in_all.accelerated >= PAYING_CALLS && !is_mostly_kernels(in_all);
}

void evidence_note_close(struct evidence *evidence, struct gain in_all, uint64_t now)
{
	uint64_t until = now + (load_relaxed(&evidence->doublings) + 1) * DOUBLING_LIFE;

	if (!has_paid(in_all) && until > load_relaxed(&doubled_until))
		store_relaxed(&doubled_until, until);
}

void evidence_note_end(struct evidence *evidence, struct gain in_all)
{
	bool has_slept = in_all.by_kernel >= PAYING_CALLS / 4 && is_mostly_kernels(in_all);
	int failures =
		load_relaxed(&evidence->failures) + 1 + (has_slept ? FAILURES_FOR_SLEEPING : 0);

	store_relaxed(&evidence->failures, has_paid(in_all) ? 0 : min_of(failures, MOST_FAILURES));
	store_relaxed(&evidence->points, 0);
	store_relaxed(&evidence->since, 0);
}

void evidence_hold_off(struct evidence *evidence, uint64_t now, uint64_t time)
{
	store_relaxed(&evidence->not_before, now + time);
}

void evidence_note_stalls(struct evidence *evidence, uint64_t now)
{
	evidence_hold_off(evidence, now, SECOND << load_relaxed(&evidence->failures));
}
