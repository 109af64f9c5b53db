/* Moves bursts of frames between the port and the engine. */
#include <rte_ethdev.h>

#include "fastpath/port/port.h"

/* A port that takes nothing for this long is down or stuck, and its frames count as lost. */
#define STALL_TIME (20 * MILLISECOND)

static enum checksum_state checksum_of(const struct port *port, const struct rte_mbuf *buffer)
{
	const uint64_t mask = RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK;
	const uint64_t good = RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD;

	if (port->rx_checksums && (buffer->ol_flags & mask) == good)
		return CHECKSUM_VERIFIED;
	return port->core->partial_checksums ? CHECKSUM_MAY_BE_PARTIAL : CHECKSUM_UNCHECKED;
}

uint32_t port_receive(struct port *port, struct rx_frame frames[BURST])
{
	uint32_t count = 0;

	if (port->received_count)
		rte_pktmbuf_free_bulk(port->received, port->received_count);
	for (uint16_t tried = 0; port->started && !count && tried < port->queues; tried++) {
		count = rte_eth_rx_burst(port->id + port->next_queue, 0, port->received, BURST);
		if (++port->next_queue == port->queues)
			port->next_queue = 0;
	}
	for (uint32_t i = 0; i < count; i++) {
		const struct rte_mbuf *buffer = port->received[i];

		/* A frame in several buffers is longer than FRAME_MAX, so it is never read. */
		frames[i] = (struct rx_frame){ rte_pktmbuf_mtod(buffer, const uint8_t *),
					       buffer->nb_segs == 1 ? buffer->data_len : UINT32_MAX,
					       checksum_of(port, buffer) };
	}
	port->received_count = count;
	return count;
}

static void take_batch(struct port *port, struct tx_batch *batch, uint64_t now)
{
	for (uint32_t i = 0; i < batch->count; i++) {
		struct rte_mbuf *buffer = port->blank[i];

		buffer->pkt_len = buffer->data_len = (uint16_t)batch->frames[i].length;
		if (batch->frames[i].partial_checksum) {
			bool v6 = wire_is_ipv6(batch->frames[i].bytes);

			buffer->ol_flags = (v6 ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4) |
					   RTE_MBUF_F_TX_TCP_CKSUM;
			buffer->l2_len = ETHERNET_BYTES;
			buffer->l3_len = v6 ? IPV6_BYTES : IPV4_BYTES;
		}
		port->waiting[i] = buffer;
	}
	port->waiting_count = port->blank_used = batch->count;
	port->waiting_since = now;
	batch->count = batch->room = 0;
}

static void send_waiting(struct port *port, uint64_t now)
{
	struct stats *stats = &port->core->fast_stats;
	uint32_t sent = 0;

	if (port->packet_socket)
		sent = packet_send(port, port->waiting, port->waiting_count);
	else if (port->started)
		sent = rte_eth_tx_burst(port->id, 0, port->waiting, (uint16_t)port->waiting_count);
	stat_add(stats, tx_packets, sent);
	port->waiting_count -= sent;
	if (likely(!port->waiting_count))
		return;
	for (uint32_t i = 0; i < port->waiting_count; i++)
		port->waiting[i] = port->waiting[sent + i];
	if (sent) {
		port->waiting_since = now;
	} else if (!port->link_up || now - port->waiting_since > STALL_TIME) {
		stat_add(stats, dropped_port_stalled, port->waiting_count);
		rte_pktmbuf_free_bulk(port->waiting, port->waiting_count);
		port->waiting_count = 0;
	}
}

void port_flush(struct port *port, struct tx_batch *batch, uint64_t now)
{
	if (batch->count)
		take_batch(port, batch, now);
	if (port->waiting_count)
		send_waiting(port, now);
	if (!port->blank[0])
		port->blank_used = BURST;
	if (port->waiting_count || !port->blank_used ||
	    rte_pktmbuf_alloc_bulk(port->pool, port->blank, port->blank_used))
		return;
	for (uint32_t i = 0; i < port->blank_used; i++)
		batch->frames[i].bytes = rte_pktmbuf_mtod(port->blank[i], uint8_t *);
	port->blank_used = 0;
	batch->room = BURST;
}
