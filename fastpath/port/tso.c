/* TSO: consecutive segments of one flow go to the device as one chain of mbufs. */
#include <rte_ethdev.h>

#include "common/wire/headers.h"
#include "common/wire/tso.h"
#include "fastpath/port/netdev.h"

#define NEEDED \
	(RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_TCP_CKSUM)

/* Intel's NICs accept no smaller segment size for TSO. */
#define SMALLEST_SEGMENT 256u

/* The engine's segments have partial checksums. The slow path's frames are complete. */
#define mbuf_has_partial_checksum(buffer) ((buffer)->ol_flags & RTE_MBUF_F_TX_TCP_CKSUM)

uint64_t tso_offloads(struct netdev *netdev, const struct rte_eth_dev_info *info)
{
	if ((info->tx_offload_capa & NEEDED) != NEEDED)
		return 0;
	netdev->max_tso_segments = min_of((uint32_t)info->tx_desc_lim.nb_seg_max ?: BURST, BURST);
	netdev->is_tap = !strcmp(info->driver_name, "net_tap");
	netdev->ip_checksums = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
	return NEEDED | (netdev->ip_checksums ? RTE_ETH_TX_OFFLOAD_IPV4_CKSUM : 0);
}

static bool may_begin_tso(const struct netdev *netdev, const struct rte_mbuf *buffer)
{
	if (!mbuf_has_partial_checksum(buffer) || buffer->data_len < HEADERS_MAX + SMALLEST_SEGMENT)
		return false;
	/* The tap driver segments only IPv4, and counts the Ethernet header against the MTU. */
	return !netdev->is_tap ||
	       (buffer->ol_flags & RTE_MBUF_F_TX_IPV4 && buffer->data_len <= NETDEV_MTU);
}

/*
 * Makes @tso of the first of @buffers and the segments that continue it. Returns how many that is.
 */
static uint32_t tso_gather(struct tso_frame *tso, struct rte_mbuf **buffers, uint32_t count)
{
	uint32_t taken = 1;

	tso_frame_begin(tso, rte_pktmbuf_mtod(buffers[0], uint8_t *), buffers[0]->data_len);
	while (taken < count && mbuf_has_partial_checksum(buffers[taken]) &&
	       tso_frame_extend(tso, rte_pktmbuf_mtod(buffers[taken], uint8_t *),
				buffers[taken]->data_len))
		taken++;
	tso_frame_end(tso);
	return taken;
}

static void chain(const struct netdev *netdev, const struct tso_frame *tso,
		  struct rte_mbuf **buffers, uint32_t count)
{
	struct rte_mbuf *head = buffers[0];

	memcpy(rte_pktmbuf_mtod(head, uint8_t *), tso->headers, tso->payload_offset);
	for (uint32_t i = 1; i < count; i++) {
		rte_pktmbuf_adj(buffers[i], (uint16_t)tso->payload_offset);
		buffers[i - 1]->next = buffers[i];
	}
	head->nb_segs = (uint16_t)count;
	head->pkt_len = tso->payload_offset + tso->length;
	head->l4_len = tso->payload_offset - tso->tcp_offset;
	head->tso_segsz = tso->segment_size;
	head->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
	if (netdev->ip_checksums && head->ol_flags & RTE_MBUF_F_TX_IPV4)
		head->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
}

uint32_t tso_join(struct nic_queues *queues, struct rte_mbuf **buffers, uint32_t count)
{
	const struct netdev *netdev = queues->netdev;
	uint32_t kept = 0;

	for (uint32_t at = 0, taken; at < count; at += taken) {
		struct tso_frame tso;

		taken = may_begin_tso(netdev, buffers[at])
				? tso_gather(&tso, buffers + at,
					     min_of(count - at, netdev->max_tso_segments))
				: 1;
		if (taken > 1)
			chain(netdev, &tso, buffers + at, taken);
		/* The driver puts the checksum fields into the form that its device expects. */
		if (taken > 1 &&
		    !rte_eth_tx_prepare(netdev->id, queues->tx_queue, buffers + at, 1)) {
			stat_add(queues->stats, dropped_port_stalled, taken);
			rte_pktmbuf_free(buffers[at]);
			continue;
		}
		stat_add(queues->stats, tx_offloaded, taken > 1 ? taken : 0);
		buffers[kept++] = buffers[at];
	}
	return kept;
}
