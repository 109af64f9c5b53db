#include "shim/files/limit.h"

#include <linux/futex.h>
#include <sys/resource.h>

#include "shim/files/table.h"

/*
 * How long limit_raise() waits for limit_unpin(). A spawn copies the limit within microseconds,
 * unless its thread is kept from running.
 */
#define LONGEST_PIN (250 * MILLISECOND)

static struct {
	uint32_t depth;		/* of nested raises */
	struct rlimit programs; /* the limit to restore */
	struct rlimit ours;
} raised;

/* Odd from just before the limit is raised until it has been restored. */
static _Atomic uint32_t sequence;

static _Atomic uint32_t pins; /* threads between limit_pin() and limit_unpin() */
static _Atomic uint64_t pinned_until;

static void wait_for_pins(void)
{
	uint32_t count;

	while ((count = atomic_load(&pins))) {
		uint64_t now = clock_now(), until = atomic_load(&pinned_until);
		struct timespec rest;

		if (now >= until)
			return;
		rest = to_timespec(until - now);
		sys(SYS_futex, &pins, FUTEX_WAIT_PRIVATE, count, &rest);
	}
}

bool limit_raise(void)
{
	assert_holds(RANK_PROCESS);
	if (!raised.depth) {
		if (sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &raised.programs) ||
		    raised.programs.rlim_cur == raised.programs.rlim_max)
			return false;
		raised.ours = (struct rlimit){ raised.programs.rlim_max, raised.programs.rlim_max };
		/* We write `sequence` and then read `pins`. limit_pin() does the reverse. */
		atomic_fetch_add(&sequence, 1);
		wait_for_pins();
		if (sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &raised.ours, &raised.programs)) {
			atomic_fetch_add(&sequence, 1);
			return false;
		}
	}
	raised.depth++;
	return true;
}

void limit_restore(void)
{
	struct rlimit found;

	assert_holds(RANK_PROCESS);
	if (--raised.depth)
		return;
	/* If the limit has been set meanwhile, past the hooks, that value must stand. */
	if (!sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &raised.programs, &found) &&
	    (found.rlim_cur != raised.ours.rlim_cur || found.rlim_max != raised.ours.rlim_max))
		sys(SYS_prlimit64, 0, RLIMIT_NOFILE, &found, NULL);
	atomic_fetch_add(&sequence, 1);
}

bool limit_is_raised(void)
{
	assert_holds(RANK_PROCESS);
	return raised.depth;
}

void limit_after_killed_child(void)
{
	assert_holds(RANK_PROCESS);
	raised.depth = 0;
	if (atomic_load(&sequence) % 2)
		atomic_fetch_add(&sequence, 1);
}

static void add_pin(void)
{
	atomic_store(&pinned_until, clock_now() + LONGEST_PIN);
	atomic_fetch_add(&pins, 1);
}

bool limit_pin(void)
{
	/* A vfork child has limits of its own, and does not return from an exec to unpin. */
	if (load_relaxed(&shim_is_disabled) || in_vfork_child())
		return false;
	add_pin();
	/* If a raise is under way, wait for its end, which the process lock guarantees. */
	if (atomic_load(&sequence) % 2) {
		limit_unpin();
		process_lock();
		add_pin();
		process_unlock();
	}
	return true;
}

void limit_unpin(void)
{
	if (atomic_fetch_sub(&pins, 1) == 1 && atomic_load(&sequence) % 2)
		sys(SYS_futex, &pins, FUTEX_WAKE_PRIVATE, 1);
}

void limit_after_fork_in_child(void)
{
	store_relaxed(&pins, 0);
}

uint32_t limit_sequence(void)
{
	return atomic_load(&sequence);
}

bool limit_was_raised_since(uint32_t before)
{
	/* Say no in a child that ran no fork handler. Its copy of the process lock may be held. */
	return (before % 2 || atomic_load(&sequence) != before) && !in_vfork_child();
}
