/* Segmentation offload: a run of one flow's segments goes to the device as one chain of buffers. */
#include <rte_ethdev.h>

#include "common/wire/headers.h"
#include "common/wire/tso.h"
#include "fastpath/port/port.h"

#define NEEDED \
	(RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_TCP_CKSUM)

/* Intel's NICs cut no smaller pieces. */
#define SMALLEST_SEGMENT 256u

uint64_t segmentation_offloads(struct port *port, const struct rte_eth_dev_info *info)
{
	if ((info->tx_offload_capa & NEEDED) != NEEDED)
		return 0;
	port->longest_run = min_of((uint32_t)info->tx_desc_lim.nb_seg_max ?: BURST, BURST);
	port->is_tap = !strcmp(info->driver_name, "net_tap");
	port->ip_checksums = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
	return NEEDED | (port->ip_checksums ? RTE_ETH_TX_OFFLOAD_IPV4_CKSUM : 0);
}

static bool may_begin_run(const struct port *port, const struct rte_mbuf *buffer)
{
	if (!port_is_partial(buffer) || buffer->data_len < HEADERS_MAX + SMALLEST_SEGMENT)
		return false;
	/* This driver cuts only IPv4, and counts the Ethernet header against the MTU. */
	return !port->is_tap ||
	       (buffer->ol_flags & RTE_MBUF_F_TX_IPV4 && buffer->data_len <= NETDEV_MTU);
}

uint32_t port_find_run(struct tso_frame *run, struct rte_mbuf **buffers, uint32_t count)
{
	uint32_t taken = 1;

	tso_frame_begin(run, rte_pktmbuf_mtod(buffers[0], uint8_t *), buffers[0]->data_len);
	while (taken < count && port_is_partial(buffers[taken]) &&
	       tso_frame_extend(run, rte_pktmbuf_mtod(buffers[taken], uint8_t *),
				buffers[taken]->data_len))
		taken++;
	tso_frame_end(run);
	return taken;
}

static void chain(const struct port *port, const struct tso_frame *run, struct rte_mbuf **buffers,
		  uint32_t count)
{
	struct rte_mbuf *head = buffers[0];

	memcpy(rte_pktmbuf_mtod(head, uint8_t *), run->headers, run->payload_offset);
	for (uint32_t i = 1; i < count; i++) {
		rte_pktmbuf_adj(buffers[i], (uint16_t)run->payload_offset);
		buffers[i - 1]->next = buffers[i];
	}
	head->nb_segs = (uint16_t)count;
	head->pkt_len = run->payload_offset + run->length;
	head->l4_len = run->payload_offset - run->tcp_offset;
	head->tso_segsz = run->segment_size;
	head->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
	if (port->ip_checksums && head->ol_flags & RTE_MBUF_F_TX_IPV4)
		head->ol_flags |= RTE_MBUF_F_TX_IP_CKSUM;
}

uint32_t segmentation_join(struct port_share *share, struct rte_mbuf **buffers, uint32_t count)
{
	const struct port *port = share->port;
	uint32_t kept = 0;

	for (uint32_t at = 0, taken; at < count; at += taken) {
		struct tso_frame run;

		taken = may_begin_run(port, buffers[at])
				? port_find_run(&run, buffers + at,
						min_of(count - at, port->longest_run))
				: 1;
		if (taken > 1)
			chain(port, &run, buffers + at, taken);
		/* The driver puts the checksum fields into the form that its device expects. */
		if (taken > 1 && !rte_eth_tx_prepare(port->id, share->tx_queue, buffers + at, 1)) {
			stat_add(share->stats, dropped_port_stalled, taken);
			rte_pktmbuf_free(buffers[at]);
			continue;
		}
		stat_add(share->stats, tx_offloaded, taken > 1 ? taken : 0);
		buffers[kept++] = buffers[at];
	}
	return kept;
}
