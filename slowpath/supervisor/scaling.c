#include "slowpath/supervisor/scaling.h"

/* A core publishes its busy time in steps of an interval divided by this, or of 1 ms if less. */
#define STEPS 16

void scaling_start(struct scaling *scaling, const struct scaling_policy *policy,
		   struct daemon_shm *shm, uint64_t now)
{
	*scaling = (struct scaling){ .policy = *policy, .shm = shm, .since = now };
	shm->cores_allowed = policy->most;
	shm->load_step = (uint32_t)min_of(policy->interval / STEPS, MILLISECOND);
	store_relaxed(&shm->cores_wanted, 0);
	for (uint32_t index = 0; index < MAX_CORES; index++) {
		store_relaxed(&shm->fast[index].busy, 0);
		store_relaxed(&shm->fast[index].alarm, NEVER);
	}
}

void scaling_adjust(struct scaling *scaling, const struct scaling_policy *policy)
{
	scaling->policy = *policy;
	/* The alarms were set for the old thresholds, so go back to the timer. */
	scaling->dormant = false;
}

static bool alarm_has_rung(const struct scaling *scaling)
{
	for (uint32_t index = 0; index < load_relaxed(&scaling->shm->cores_active); index++) {
		if (load_relaxed(&scaling->shm->fast[index % MAX_CORES].alarm) == NEVER)
			return true;
	}
	return false;
}

/* Begins the next measurement, and returns the busy time of all cores in the last. */
static uint64_t take_work(struct scaling *scaling, uint64_t now)
{
	uint64_t work = 0;

	for (uint32_t index = 0; index < MAX_CORES; index++) {
		uint64_t busy = load_relaxed(&scaling->shm->fast[index].busy);

		work += busy - scaling->busy[index];
		scaling->busy[index] = busy;
	}
	scaling->since = now;
	return work;
}

/*
 * Replaces the timer with an alarm for each core: a threshold of busy time at which the core wakes
 * acceld. Idle time cannot fall below add_below before some core has passed its threshold.
 */
static void set_alarms(struct scaling *scaling, uint32_t active)
{
	double part = max_of(1 - scaling->policy.add_below / active, 0.0);
	uint64_t work = (uint64_t)(part * (double)scaling->policy.interval) + 1;

	for (uint32_t index = 0; index < active; index++)
		store_relaxed(&scaling->shm->fast[index].alarm, scaling->busy[index] + work);
	scaling->dormant = true;
}

bool scaling_serve(struct scaling *scaling, uint64_t now)
{
	const struct scaling_policy *policy = &scaling->policy;
	struct daemon_shm *shm = scaling->shm;
	uint64_t elapsed = now - scaling->since, work;
	uint32_t active;
	bool pending;
	double idle;

	if (scaling->dormant && alarm_has_rung(scaling))
		scaling->dormant = false;
	if (now < scaling_deadline(scaling))
		return false;
	pending = load_acquire(&shm->cores_wanted);
	active = clamp(load_relaxed(&shm->cores_active), 1u, MAX_CORES);
	work = take_work(scaling, now);
	idle = max_of(active - (double)work / (double)elapsed, 0.0);
	if (pending)
		return false;
	if (idle < policy->add_below && active < load_relaxed(&shm->cores_limit)) {
		store_relaxed(&shm->cores_wanted, active + 1);
		return true;
	}
	if (idle > policy->remove_above && active > 1) {
		store_relaxed(&shm->cores_wanted, active - 1);
		return true;
	}
	/*
	 * No core can be removed now, so only more work matters, and an idle acceld need not wake.
	 */
	if (active == 1 || !work)
		set_alarms(scaling, active);
	return false;
}

uint64_t scaling_deadline(const struct scaling *scaling)
{
	if (scaling->dormant || load_relaxed(&scaling->shm->cores_limit) < 2)
		return NEVER;
	return scaling->since + scaling->policy.interval;
}
