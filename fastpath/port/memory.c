/* Where DPDK's memory comes from. */
#include <numaif.h>
#include <rte_eal.h>
#include <rte_memory.h>

#include "common/base/topology.h"
#include "fastpath/port/netdev.h"

/* The network device's NUMA node, which acceld passes on as our memory policy, or NO_NODE. */
static int preferred_node(void)
{
	cpu_set_t nodes;
	int mode;

	if (get_mempolicy(&mode, nodes.__bits, CPU_SETSIZE, NULL, 0) || mode != MPOL_PREFERRED)
		return NO_NODE;
	for_each_cpu(node, &nodes)
		return (int)node;
	return NO_NODE;
}

/*
 * DPDK takes a huge page from the node that it is asked for, or fails, so that node must have
 * enough. Small pages follow the memory policy, and come from another node when that one is full.
 */
bool memory_has_huge_pages(long mib)
{
	return topology_free_huge_mib("", preferred_node()) >= mib;
}

int memory_node(void)
{
	int node = preferred_node();

	return node != NO_NODE && rte_eal_has_hugepages() ? node : SOCKET_ID_ANY;
}
