/* What sysfs under @root says of ports, NUMA nodes and huge pages, and what follows from it. */
#ifndef ACCEL_TOPOLOGY_H
#define ACCEL_TOPOLOGY_H

#include "common/placement.h"

#define THP_FOLDER "/sys/kernel/mm/transparent_hugepage"

/* What DPDK is given, and so the least in huge pages that is of use to it. */
#define DPDK_MEMORY_MIB 160

/* Of @interface and @devargs, at most one is not empty. Leaves `fast_cpus` empty. */
struct placement topology_locate(const char *root, const char *interface, const char *devargs);

/* Those of @allowed that are on the port's node, or all of them if none is. */
cpu_set_t topology_near_cpus(const struct placement *placement, const cpu_set_t *allowed);

/* Reserved huge pages of all sizes that are free: on @node, or with NO_NODE anywhere. */
long topology_free_huge_mib(const char *root, int node);

/* Whether the kernel has transparent huge pages for shared memory, and they are not turned off. */
bool topology_allows_thp(const char *root);

#endif
