/* Finds a process's place in the unified cgroup hierarchy. */
#ifndef ACCEL_CGROUP_PATHS_H
#define ACCEL_CGROUP_PATHS_H

#include <sys/types.h>

#include "common/base/sysfs.h"

/* Returns 0 or -errno. @path is left empty if the hierarchy has never been mounted. */
int cgroup_path_of(pid_t pid, struct path *path);

/* Searches the hierarchy for the cgroup with @id, which is its directory's inode number. */
bool cgroup_path_with_id(uint64_t id, struct path *path);

/* Returns a descriptor or -errno: -ENODEV if no mount that we can reach shows that cgroup. */
int cgroup_open(const struct path *path);

#endif
