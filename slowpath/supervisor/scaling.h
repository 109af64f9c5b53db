/* Chooses the number of fast-path cores, from the time for which they are idle. */
#ifndef ACCEL_SCALING_H
#define ACCEL_SCALING_H

#include "common/daemons/shm.h"

struct scaling_policy {
	uint32_t most;
	double add_below, remove_above; /* idle cores, over all that are active */
	uint64_t interval;		/* the shortest time over which that is measured */
};

struct scaling {
	struct scaling_policy policy;
	struct daemon_shm *shm;
	uint64_t since;		  /* when the measurement began */
	uint64_t busy[MAX_CORES]; /* each core's busy time at that moment */
	bool dormant;		  /* there is no timer: only a core's alarm ends the measurement */
};

/* Call it before each new fast path starts, which it does with one core. */
void scaling_start(struct scaling *scaling, const struct scaling_policy *policy,
		   struct daemon_shm *shm, uint64_t now);

/* Takes the thresholds of @policy. The rest of it must be as at the start. */
void scaling_adjust(struct scaling *scaling, const struct scaling_policy *policy);

/* Returns true if it has set shm->cores_wanted. The caller must then wake the fast path. */
bool scaling_serve(struct scaling *scaling, uint64_t now);

/* When scaling_serve() must next be called, unless a core's alarm wakes acceld before. */
uint64_t scaling_deadline(const struct scaling *scaling);

#endif
