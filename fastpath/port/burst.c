/* Moves bursts of frames between the port and the engine. */
#include <rte_ethdev.h>

#include "fastpath/port/port.h"

/* A port that takes nothing for this long is down or stuck, and its frames count as lost. */
#define STALL_TIME (20 * MILLISECOND)

/* For a frame's time in the device: what it adds at most, and the least and the most. */
#define LINE_OVERHEAD 110u
#define FETCH_TIME 20
#define LONGEST_QUEUE 1500

static enum checksum_state checksum_of(const struct port *port, const struct rte_mbuf *buffer)
{
	const uint64_t mask = RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK;
	const uint64_t good = RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD;

	if (port->rx_checksums && (buffer->ol_flags & mask) == good)
		return CHECKSUM_VERIFIED;
	return port->shm->partial_checksums ? CHECKSUM_MAY_BE_PARTIAL : CHECKSUM_UNCHECKED;
}

uint32_t port_receive(struct port_share *share, struct rx_frame frames[BURST])
{
	const struct port *port = share->port;
	uint32_t count = 0;

	if (share->received_count)
		rte_pktmbuf_free_bulk(share->received, share->received_count);
	for (uint16_t tried = 0; port->started && !count && tried < share->queue_count; tried++) {
		uint16_t queue = share->last_queue = share->queues[share->next_queue];

		count = rte_eth_rx_burst(port_device(port, queue), port_device_queue(port, queue),
					 share->received, BURST);
		if (++share->next_queue == share->queue_count)
			share->next_queue = 0;
	}
	for (uint32_t i = 0; i < count; i++) {
		const struct rte_mbuf *buffer = share->received[i];

		/* A frame in several buffers is longer than FRAME_MAX, so it is never read. */
		frames[i] = (struct rx_frame){ rte_pktmbuf_mtod(buffer, const uint8_t *),
					       buffer->nb_segs == 1 ? buffer->data_len : UINT32_MAX,
					       checksum_of(port, buffer) };
	}
	share->received_count = count;
	return count;
}

static void take_batch(struct port_share *share, struct tx_batch *batch, uint64_t now)
{
	for (uint32_t i = 0; i < batch->count; i++) {
		struct rte_mbuf *buffer = share->blank[i];

		buffer->pkt_len = buffer->data_len = (uint16_t)batch->frames[i].length;
		if (batch->frames[i].partial_checksum) {
			bool v6 = wire_is_ipv6(batch->frames[i].bytes);

			buffer->ol_flags = (v6 ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4) |
					   RTE_MBUF_F_TX_TCP_CKSUM;
			buffer->l2_len = ETHERNET_BYTES;
			buffer->l3_len = v6 ? IPV6_BYTES : IPV4_BYTES;
		}
		share->waiting[i] = buffer;
	}
	share->waiting_count = share->blank_used = batch->count;
	if (share->port->longest_run)
		share->waiting_count = segmentation_join(share, share->waiting, batch->count);
	share->waiting_since = now;
	batch->count = batch->room = 0;
}

/* Drivers do not tell reliably what has left, so this follows it at the speed of the line. */
static void time_frames(struct port_share *share, uint32_t speed, uint64_t now)
{
	uint64_t bytes = 0;

	for (uint32_t i = 0; i < share->waiting_count; i++)
		bytes += share->waiting[i]->pkt_len + share->waiting[i]->nb_segs * LINE_OVERHEAD;
	share->sent_by = min_of(max_of(share->sent_by, (now + FETCH_TIME) * 1000) +
					bytes * 8000 * share->cores / speed,
				(now + LONGEST_QUEUE) * 1000);
}

static uint32_t send_by_driver(struct port_share *share, uint64_t now)
{
	struct port *port = share->port;
	struct spinlock *lock = &port->senders[share->tx_queue].lock;
	bool shared = share->cores > port->queues;
	uint32_t speed = load_relaxed(&port->speed), sent;

	if (speed)
		time_frames(share, speed, now);
	if (unlikely(shared))
		spin_lock(lock, LOCK_FAST);
	sent = rte_eth_tx_burst(port_device(port, share->tx_queue),
				port_device_queue(port, share->tx_queue), share->waiting,
				(uint16_t)share->waiting_count);
	if (unlikely(shared))
		spin_unlock(lock);
	return sent;
}

/* A run is one entry of `waiting`, and a buffer for each of its frames. */
static uint32_t frames_waiting(const struct port_share *share)
{
	uint32_t frames = share->waiting_count;

	for (uint32_t i = 0; share->port->longest_run && i < share->waiting_count; i++)
		frames += share->waiting[i]->nb_segs - 1u;
	return frames;
}

static void send_waiting(struct port_share *share, uint64_t now)
{
	struct stats *stats = share->stats;
	uint32_t sent = 0, frames = frames_waiting(share);

	if (share->port->packet_socket)
		sent = packet_send(share, share->waiting, share->waiting_count);
	else if (share->port->started)
		sent = send_by_driver(share, now);
	share->waiting_count -= sent;
	for (uint32_t i = 0; i < share->waiting_count; i++)
		share->waiting[i] = share->waiting[sent + i];
	stat_add(stats, tx_packets, frames - frames_waiting(share));
	if (likely(!share->waiting_count))
		return;
	if (sent) {
		share->waiting_since = now;
	} else if (!share->port->link_up || now - share->waiting_since > STALL_TIME) {
		stat_add(stats, dropped_port_stalled, frames);
		rte_pktmbuf_free_bulk(share->waiting, share->waiting_count);
		share->waiting_count = 0;
	}
}

void port_flush(struct port_share *share, struct tx_batch *batch, uint64_t now)
{
	if (batch->count)
		take_batch(share, batch, now);
	if (share->waiting_count)
		send_waiting(share, now);
	if (!share->blank[0])
		share->blank_used = BURST;
	if (share->waiting_count || !share->blank_used ||
	    rte_pktmbuf_alloc_bulk(share->port->pool, share->blank, share->blank_used))
		return;
	for (uint32_t i = 0; i < share->blank_used; i++)
		batch->frames[i].bytes = rte_pktmbuf_mtod(share->blank[i], uint8_t *);
	share->blank_used = 0;
	batch->room = BURST;
}
