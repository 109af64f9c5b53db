/*
 * How long a core that has been busy keeps busy-polling when its work runs out.
 *
 * Its peers have then usually only stalled. If the core sleeps, its CPU halts, and a virtual CPU
 * may take milliseconds to come back, in which time the peers go to sleep too. So work earns credit
 * for busy-polling, and idleness spends it. A core that is busy for under a third of the time saves
 * none.
 */
#ifndef ACCEL_BUSY_POLL_CREDIT_H
#define ACCEL_BUSY_POLL_CREDIT_H

#include "common/base/base.h"

#define POLL_CREDIT_GAIN 2
#define MOST_POLL_CREDIT (40 * MILLISECOND)
/* Less credit than this is ignored: one burst of work leaves that much, whatever the load. */
#define LEAST_POLL_CREDIT MILLISECOND
#define LONGEST_BUSY_POLL (8 * MILLISECOND)

struct poll_credit {
	uint64_t saved;
	uint64_t changed_at; /* when the core last went from work to idleness, or back */
};

/* Call it when work runs out. Returns the time until which to busy-poll. */
static inline uint64_t poll_credit_begin_idle(struct poll_credit *poll_credit, uint64_t now)
{
	poll_credit->saved =
		min_of(poll_credit->saved + POLL_CREDIT_GAIN * (now - poll_credit->changed_at),
		       MOST_POLL_CREDIT);
	poll_credit->changed_at = now;
	return poll_credit->saved < LEAST_POLL_CREDIT
		       ? now
		       : now + min_of(poll_credit->saved, LONGEST_BUSY_POLL);
}

static inline void poll_credit_end_idle(struct poll_credit *poll_credit, uint64_t now)
{
	poll_credit->saved -= min_of(poll_credit->saved, now - poll_credit->changed_at);
	poll_credit->changed_at = now;
}

#endif
