/* Facts about network devices, NUMA nodes and huge pages, from the sysfs under @root. */
#ifndef ACCEL_TOPOLOGY_H
#define ACCEL_TOPOLOGY_H

#include "common/base/placement.h"

#define THP_FOLDER "/sys/kernel/mm/transparent_hugepage"

#define DPDK_LEAST_MIB 160
/*
 * AF_XDP has larger buffers than other drivers, so it needs a fixed amount of memory and more for
 * each queue. fastpath/port/buffers.c checks that the buffers fit.
 */
#define XDP_COMMON_MIB 64
#define XDP_QUEUE_MIB 12

/* How much memory DPDK is given. With fewer free huge pages than this, it uses none. */
static inline long dpdk_memory_mib(uint32_t xdp_queues)
{
	return max_of(XDP_COMMON_MIB + (long)xdp_queues * XDP_QUEUE_MIB, DPDK_LEAST_MIB);
}

/* Counts the receive queues of @interface. Returns 0 if there is no such interface. */
uint32_t topology_receive_queues(const char *root, const char *interface);

/*
 * Finds the PCI address and NUMA node of a network device. The device is named by @interface or by
 * @devargs; at most one of them is not empty. Leaves `fast_cpus` empty.
 */
struct placement topology_locate(const char *root, const char *interface, const char *devargs);

/* Returns the CPUs of @allowed on the network device's node, or all of @allowed if none is. */
cpu_set_t topology_near_cpus(const struct placement *placement, const cpu_set_t *allowed);

/* The MiB that are free in reserved huge pages of any size: on @node, or anywhere for NO_NODE. */
long topology_free_huge_mib(const char *root, int node);

/* Whether the kernel has transparent huge pages for shared memory, and they are not turned off. */
bool topology_allows_thp(const char *root);

#endif
