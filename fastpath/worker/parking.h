/*
 * When a core may park: sleep until a program's thread has finished its turn on their shared CPU
 * (common/abi/handover.h).
 *
 * A parked core does not poll. If the thread blocks on something that the shim does not see, such
 * as a disk, only the time-out ends the park, and traffic waits for that long. So after such a
 * time-out parking is banned for a while, and for longer each time. Meanwhile the core only yields.
 */
#ifndef ACCEL_PARKING_H
#define ACCEL_PARKING_H

#include "common/base/base.h"

/* In microseconds. A park times out after between half of this and all of it. */
#define LONGEST_PARK 400

/*
 * A thread that keeps posting to the fast path is still working, and keeps its turn for this many
 * time-outs.
 */
#define MOST_TIMEOUTS 8

#define SHORTEST_BAN (4 * MILLISECOND)
#define LONGEST_BAN (4 * SECOND)
/*
 * After this many parks that a thread has ended in time, the length of a ban shrinks by one step.
 */
#define PARKS_TO_FORGIVE 256

struct parking {
	uint32_t timeouts; /* in the thread's current turn */
	uint32_t woken;	   /* parks that a thread has ended, since `ban` last changed */
	uint64_t ban, banned_until;
};

static inline bool parking_is_allowed(const struct parking *parking, uint64_t now)
{
	return now >= parking->banned_until;
}

static inline void parking_begin_turn(struct parking *parking)
{
	parking->timeouts = 0;
}

static inline void parking_was_woken(struct parking *parking)
{
	if (++parking->woken == PARKS_TO_FORGIVE) {
		parking->woken = 0;
		parking->ban /= 4;
	}
}

/*
 * Records a park that timed out. Returns whether the thread's turn goes on; if not, starts a ban.
 */
static inline bool parking_timed_out(struct parking *parking, bool thread_posted, uint64_t now)
{
	if (thread_posted && ++parking->timeouts < MOST_TIMEOUTS)
		return true;
	parking->woken = 0;
	parking->ban = clamp(4 * parking->ban, SHORTEST_BAN, LONGEST_BAN);
	parking->banned_until = now + parking->ban;
	return false;
}

#endif
