/* Whether BPF programs on a program's cgroups filter its traffic, as IPAddressDeny= does. */
#ifndef ACCEL_CGROUP_H
#define ACCEL_CGROUP_H

#include <sys/types.h>

#include "slowpath/policy/filters.h"

#define MOST_UNRESOLVED 64u

/*
 * A socket stays in the cgroup where it was made. So these are all the cgroups in which a process
 * of one program has listened or connected. Zeroed, it has none.
 */
struct cgroups {
	struct cgroup *list;
	uint32_t count;
	/* Whether the cgroup of some process has been resolved. */
	bool any_resolved;
	bool has_lost_track; /* more processes were unresolved than fit below */
	uint32_t unresolved_count;
	pid_t unresolved[MOST_UNRESOLVED]; /* processes whose cgroups could not be found */
	/* The result of the last check, and its time. */
	enum filters found;
	uint64_t checked_at;
};

/* Adds the present cgroup of @pid, which is 0 for a process that we cannot see. */
void cgroups_follow(struct cgroups *cgroups, pid_t pid);

/* Adds the cgroup with @id. Returns a descriptor for it, which stays the list's, or -1. */
int cgroups_follow_id(struct cgroups *cgroups, uint64_t id);
/*
 * Returns the list's descriptor for the cgroup with *@id, or -1. If *@id is 0 it finds the latest
 * that was added, and stores its id.
 */
int cgroups_find(const struct cgroups *cgroups, uint64_t *id);

/* Whether any of the cgroups has filters. It asks the kernel at most once in each FILTERS_LAG. */
enum filters cgroups_now(struct cgroups *cgroups);

void cgroups_free(struct cgroups *cgroups);

#endif
