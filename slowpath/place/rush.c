#include "slowpath/place/rush.h"

#include <sched.h>

/* A policy that the operator has chosen stays. */
static bool change_policy(int from, int to)
{
	return sched_getscheduler(0) == from &&
	       !sched_setscheduler(0, to, &(struct sched_param){ 0 });
}

void rush_end(struct rush *rush)
{
	if (rush->on)
		change_policy(SCHED_BATCH, SCHED_OTHER);
	rush->on = false;
}

uint64_t rush_follow(struct rush *rush, uint64_t now, uint64_t opened)
{
	if (now - rush->since >= RUSH_INTERVAL) {
		/* Beside a CPU-bound task, waiting for the CPU lowers the rate and so ends it. */
		if ((opened - rush->opened_before) * RUSH_INTERVAL <
		    RUSH_CONNECTIONS * (now - rush->since))
			rush_end(rush);
		else if (!rush->on)
			rush->on = change_policy(SCHED_OTHER, SCHED_BATCH);
		rush->since = now;
		rush->opened_before = opened;
	}
	return rush->on ? rush->since + RUSH_INTERVAL : NEVER;
}
