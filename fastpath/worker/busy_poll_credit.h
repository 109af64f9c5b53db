/*
 * How long a core that has been busy stays awake with nothing to do.
 *
 * Its peers have then usually only stalled. If it sleeps, its CPU halts, and a virtual one may take
 * milliseconds to come back, in which time the peers go to sleep too. So work earns time awake, and
 * idleness spends it. A core that is busy for under a third of the time saves up none.
 */
#ifndef ACCEL_BUSY_POLL_CREDIT_H
#define ACCEL_BUSY_POLL_CREDIT_H

#include "common/base/base.h"

#define POLL_CREDIT_GAIN 2
#define MOST_POLL_CREDIT (40 * MILLISECOND)
/* Less is what one burst of work leaves, and says nothing of the load. */
#define LEAST_POLL_CREDIT MILLISECOND
#define LONGEST_BUSY_POLL (8 * MILLISECOND)

struct poll_credit {
	uint64_t saved;
	uint64_t changed_at; /* from work to idleness, or back */
};

/* Work has run out. Returns until when to stay awake. */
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
