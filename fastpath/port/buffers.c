/* The mbuf pool, which all queues of the network device share. */
#include <rte_errno.h>
#include <rte_mbuf.h>
#include <rte_memzone.h>
#include <unistd.h>

#include "common/base/topology.h"
#include "fastpath/port/netdev.h"

#define POOL_CACHE 256
/* AF_XDP keeps 2,048 buffers in each queue's fill ring. */
#define BUFFERS_PER_QUEUE 3072
#define BUFFERS_FOR_SENDING 4095
/* A full cache, and the bursts that a core has received, is filling and is sending. */
#define BUFFERS_PER_CORE (POOL_CACHE * 3 / 2 + 3 * BURST)

/*
 * DPDK's AF_XDP driver gives the kernel one region (the UMEM), which starts at the pool's first
 * page and is as long as all of its objects together. Each object, with its header, is one chunk.
 * The kernel silently discards a chunk that lies beyond the region, and in zero-copy mode one that
 * straddles two pages which are apart in physical memory. The driver refills only one chunk for
 * each frame received, so in the end the queue has none, and receives nothing for the kernel
 * either.
 *
 * So the objects must have no gaps between them, and a size that divides every page size. The
 * kernel allows 2,048 bytes too, but after the headroom that would not hold a full frame.
 */
#define XDP_CHUNK_BYTES 4096u

/* What DPDK needs for itself, with the pool's ring, is under 10 MiB. */
#define DPDK_OWN_MIB 24
_Static_assert(BUFFERS_PER_QUEUE <= XDP_QUEUE_MIB * MIB / XDP_CHUNK_BYTES &&
		       BUFFERS_FOR_SENDING + MAX_CORES * BUFFERS_PER_CORE <=
			       (XDP_COMMON_MIB - DPDK_OWN_MIB) * MIB / XDP_CHUNK_BYTES,
	       "dpdk_memory_mib() has room for the pool");

/* DPDK pads these objects so that their headers spread over the cache's sets. */
static struct rte_mempool *make_spread_pool(uint32_t count, uint16_t room)
{
	struct rte_pktmbuf_pool_private layout = { .mbuf_data_room_size = room };

	return rte_mempool_create("frames", count, sizeof(struct rte_mbuf) + room, POOL_CACHE,
				  sizeof(layout), rte_pktmbuf_pool_init, &layout, rte_pktmbuf_init,
				  NULL, memory_node(), 0);
}

/* Nothing is freed on failure, because the process then ends. */
static struct rte_mempool *make_xdp_pool(uint32_t count)
{
	/* The kernel maps the buffers for the device, so DPDK need not give them I/O addresses. */
	const unsigned flags = RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG;
	const uint32_t element = XDP_CHUNK_BYTES - rte_mempool_calc_obj_size(0, flags, NULL);
	const size_t bytes = (size_t)count * XDP_CHUNK_BYTES;
	const struct rte_memzone *region = rte_memzone_reserve_aligned("umem", bytes, memory_node(),
								       0, (unsigned)getpagesize());
	struct rte_mempool *pool;
	int result;

	if (!region)
		return NULL;
	pool = rte_mempool_create_empty("frames", count, element, POOL_CACHE,
					sizeof(struct rte_pktmbuf_pool_private), memory_node(),
					flags);
	if (!pool)
		return NULL;
	rte_pktmbuf_pool_init(pool, NULL);
	result = rte_mempool_set_ops_byname(pool, "ring_mp_mc", NULL);
	if (!result)
		result = rte_mempool_populate_iova(pool, region->addr, RTE_BAD_IOVA, bytes, NULL,
						   NULL);
	if (result < 0) {
		rte_errno = -result;
		return NULL;
	}
	rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
	return pool;
}

/* Counts an mbuf if the kernel will accept the UMEM chunk that the driver makes of it. */
static void count_if_usable(struct rte_mempool *pool, void *usable, void *object,
			    unsigned index UNUSED)
{
	const size_t page = (size_t)getpagesize();
	const size_t chunk = rte_mempool_calc_obj_size(pool->elt_size, pool->flags, NULL);
	const uintptr_t first = (uintptr_t)STAILQ_FIRST(&pool->mem_list)->addr;
	const uintptr_t start = (uintptr_t)object - pool->header_size;

	if (start >= first && start + chunk <= first + pool->populated_size * chunk &&
	    start % page + chunk <= page)
		++*(uint32_t *)usable;
}

/*
 * Checks the pool's layout. Another version of DPDK might lay objects out differently, and the
 * kernel would discard them silently.
 */
static bool check_xdp_pool(struct netdev *netdev)
{
	uint32_t usable = 0;

	rte_mempool_obj_iter(netdev->mbuf_pool, count_if_usable, &usable);
	return usable == netdev->mbuf_pool->size ||
	       netdev_fail(netdev,
			   "AF_XDP could use only %u of the %u buffers as this DPDK lays them out; "
			   "build accel with DPDK 22.11",
			   usable, netdev->mbuf_pool->size);
}

static uint32_t count_buffers(uint32_t queues, uint32_t cores)
{
	return BUFFERS_FOR_SENDING + queues * BUFFERS_PER_QUEUE + (cores - 1) * BUFFERS_PER_CORE;
}

long buffers_jumbo_mib(uint32_t cores)
{
	/* That is well above an mbuf's headers, its headroom and the pool's padding. */
	return DPDK_OWN_MIB + (long)(count_buffers(cores, cores) * (JUMBO_ROOM + KIB) / MIB);
}

bool buffers_create(struct netdev *netdev, uint32_t cores)
{
	uint32_t count = count_buffers(netdev->queues, cores);
	uint16_t room =
		RTE_PKTMBUF_HEADROOM + (netdev->jumbo_buffers	? JUMBO_ROOM
					: netdev->small_buffers ? FRAME_MAX
								: RTE_MBUF_DEFAULT_DATAROOM);

	netdev->mbuf_pool = netdev->is_xdp ? make_xdp_pool(count) : make_spread_pool(count, room);
	if (!netdev->mbuf_pool)
		return netdev_fail(
			netdev, "no memory for the buffers of %u queues: %s; give the port fewer",
			netdev->queues, rte_strerror(rte_errno));
	return !netdev->is_xdp || check_xdp_pool(netdev);
}
