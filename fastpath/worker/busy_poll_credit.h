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

#define STAMINA_GAIN 2
#define MOST_STAMINA (40 * MILLISECOND)
/* Less is what one burst of work leaves, and says nothing of the load. */
#define LEAST_STAMINA MILLISECOND
#define LONGEST_VIGIL (8 * MILLISECOND)

struct stamina {
	uint64_t saved;
	uint64_t changed_at; /* from work to idleness, or back */
};

/* Work has run out. Returns until when to stay awake. */
static inline uint64_t stamina_rest(struct stamina *stamina, uint64_t now)
{
	stamina->saved =
		min_of(stamina->saved + STAMINA_GAIN * (now - stamina->changed_at), MOST_STAMINA);
	stamina->changed_at = now;
	return stamina->saved < LEAST_STAMINA ? now : now + min_of(stamina->saved, LONGEST_VIGIL);
}

static inline void stamina_resume(struct stamina *stamina, uint64_t now)
{
	stamina->saved -= min_of(stamina->saved, now - stamina->changed_at);
	stamina->changed_at = now;
}

#endif
