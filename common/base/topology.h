/* What sysfs under @root says of ports, NUMA nodes and huge pages, and what follows from it. */
#ifndef ACCEL_TOPOLOGY_H
#define ACCEL_TOPOLOGY_H

#include "common/base/placement.h"

#define THP_FOLDER "/sys/kernel/mm/transparent_hugepage"

#define DPDK_LEAST_MIB 160
/* AF_XDP's buffers are larger than other ports'. fastpath/port/buffers.c checks that they fit. */
#define XDP_COMMON_MIB 64
#define XDP_QUEUE_MIB 12

/* What DPDK is given, and so the least in huge pages that is of use to it. */
static inline long dpdk_memory_mib(uint32_t xdp_queues)
{
	return max_of(XDP_COMMON_MIB + (long)xdp_queues * XDP_QUEUE_MIB, DPDK_LEAST_MIB);
}

/* 0 if there is no such @interface. */
uint32_t topology_receive_queues(const char *root, const char *interface);

/* Of @interface and @devargs, at most one is not empty. Leaves `fast_cpus` empty. */
struct placement topology_locate(const char *root, const char *interface, const char *devargs);

/* Those of @allowed that are on the port's node, or all of them if none is. */
cpu_set_t topology_near_cpus(const struct placement *placement, const cpu_set_t *allowed);

/* Reserved huge pages of all sizes that are free: on @node, or with NO_NODE anywhere. */
long topology_free_huge_mib(const char *root, int node);

/* Whether the kernel has transparent huge pages for shared memory, and they are not turned off. */
bool topology_allows_thp(const char *root);

#endif
