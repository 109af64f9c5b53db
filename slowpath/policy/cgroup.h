/* Whether BPF programs on a program's cgroups filter its traffic, as IPAddressDeny= does. */
#ifndef ACCEL_CGROUP_H
#define ACCEL_CGROUP_H

#include <sys/types.h>

#include "slowpath/policy/filters.h"

#define MOST_STRAYS 64u

/*
 * A socket stays in the cgroup where it was made. So these are all the cgroups in which a process
 * of one program has listened or connected. Zeroed, it has none.
 */
struct cgroups {
	struct cgroup *list;
	uint32_t count;
	bool any_placed;
	bool has_lost_track; /* there were more strays than fit */
	uint32_t stray_count;
	pid_t strays[MOST_STRAYS]; /* processes whose cgroups could not be found */
	enum filters found;
	uint64_t looked_at;
};

/* Adds the present cgroup of @pid, which is 0 for a process that we cannot see. */
void cgroups_follow(struct cgroups *cgroups, pid_t pid);

/* Makes system calls only once in each FILTERS_LAG. */
enum filters cgroups_now(struct cgroups *cgroups);

void cgroups_free(struct cgroups *cgroups);

#endif
