/* Moves bursts of frames between the network device and the engine. */
#include <rte_ethdev.h>

#include "fastpath/port/netdev.h"

/*
 * For estimating when the device has sent a frame: the most bytes that it adds to each segment, and
 * the least and the most microseconds that a frame stays in it.
 */
#define LINE_OVERHEAD 110u
#define FETCH_TIME 20
#define LONGEST_QUEUE 1500

static enum checksum_state checksum_of(const struct netdev *netdev, const struct rte_mbuf *buffer)
{
	const uint64_t mask = RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK;
	const uint64_t good = RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD;

	if (netdev->rx_checksums && (buffer->ol_flags & mask) == good)
		return CHECKSUM_VERIFIED;
	return netdev->shm->partial_checksums ? CHECKSUM_MAY_BE_PARTIAL : CHECKSUM_UNCHECKED;
}

/* Makes frames of the mbufs that have been received, and returns how many. */
static uint32_t describe_received(struct nic_queues *queues, struct rx_frame frames[BURST])
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < queues->received_count; i++) {
		const struct rte_mbuf *buffer = queues->received[i];

		if (unlikely(buffer->pkt_len > JUMBO_FRAME_MAX))
			stat_add(queues->stats, dropped_too_long, 1);
		else
			frames[count++] = (struct rx_frame){
				rte_pktmbuf_read(buffer, 0, buffer->pkt_len, queues->joined[i]),
				buffer->pkt_len, checksum_of(queues->netdev, buffer)
			};
	}
	return count;
}

uint32_t netdev_receive(struct nic_queues *queues, struct rx_frame frames[BURST])
{
	const struct netdev *netdev = queues->netdev;
	uint32_t count = 0;

	if (netdev->has_rings)
		return rings_receive(queues, frames);
	if (queues->received_count)
		rte_pktmbuf_free_bulk(queues->received, queues->received_count);
	for (uint16_t tried = 0; netdev->started && !count && tried < queues->queue_count;
	     tried++) {
		uint16_t queue = queues->last_queue = nic_queues_next(queues);

		count = rte_eth_rx_burst(netdev_device(netdev, queue),
					 netdev_device_queue(netdev, queue), queues->received,
					 BURST);
	}
	queues->received_count = count;
	return describe_received(queues, frames);
}

/*
 * Copies a frame that was too long for the empty mbuf @head into a chain of mbufs. Only memif takes
 * that; other drivers get larger mbufs. On failure it counts the frame, and frees @head.
 */
NOINLINE static bool copy_to_chain(struct nic_queues *queues, struct rte_mbuf *head,
				   const struct tx_frame *frame)
{
	struct rte_mbuf *last = head;

	while (queues->netdev->is_memif) {
		uint16_t part = (uint16_t)min_of(frame->length - head->pkt_len,
						 (uint32_t)rte_pktmbuf_tailroom(last));

		memcpy(rte_pktmbuf_mtod(last, uint8_t *), frame->bytes + head->pkt_len, part);
		last->data_len = part;
		head->pkt_len += part;
		if (head->pkt_len == frame->length)
			return true;
		last = last->next = rte_pktmbuf_alloc(queues->netdev->mbuf_pool);
		if (!last)
			break;
		head->nb_segs++;
	}
	stat_add(queues->stats, dropped_too_long, 1);
	rte_pktmbuf_free(head);
	return false;
}

static void take_batch(struct nic_queues *queues, struct tx_batch *batch, uint64_t now)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < batch->count; i++) {
		const struct tx_frame *frame = &batch->frames[i];
		struct rte_mbuf *buffer = queues->blank[i];

		if (likely(frame->bytes == rte_pktmbuf_mtod(buffer, uint8_t *)))
			buffer->pkt_len = buffer->data_len = (uint16_t)frame->length;
		else if (!copy_to_chain(queues, buffer, frame))
			continue;
		if (frame->partial_checksum) {
			bool v6 = wire_is_ipv6(frame->bytes);

			buffer->ol_flags = (v6 ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4) |
					   RTE_MBUF_F_TX_TCP_CKSUM;
			buffer->l2_len = ETHERNET_BYTES;
			buffer->l3_len = v6 ? IPV6_BYTES : IPV4_BYTES;
		}
		queues->unsent[count++] = buffer;
	}
	queues->unsent_count = count;
	queues->blank_used = batch->count;
	if (queues->netdev->max_tso_segments)
		queues->unsent_count = tso_join(queues, queues->unsent, count);
	queues->unsent_since = now;
	batch->count = batch->room = 0;
}

/*
 * Updates `sent_by`. Drivers do not report reliably what has left, so this estimates it from the
 * link's speed.
 */
static void time_frames(struct nic_queues *queues, uint32_t speed, uint64_t now)
{
	uint64_t bytes = 0;

	for (uint32_t i = 0; i < queues->unsent_count; i++)
		bytes += queues->unsent[i]->pkt_len + queues->unsent[i]->nb_segs * LINE_OVERHEAD;
	queues->sent_by = min_of(max_of(queues->sent_by, (now + FETCH_TIME) * 1000) +
					 bytes * 8000 * queues->cores / speed,
				 (now + LONGEST_QUEUE) * 1000);
}

static uint32_t send_by_driver(struct nic_queues *queues, uint64_t now)
{
	struct netdev *netdev = queues->netdev;
	struct spinlock *lock = &netdev->senders[queues->tx_queue].lock;
	bool shared = queues->cores > netdev->queues;
	uint32_t speed = load_relaxed(&netdev->speed), sent;

	if (speed)
		time_frames(queues, speed, now);
	if (unlikely(shared))
		spin_lock(lock, RANK_TX_QUEUE, LOCK_FAST);
	sent = rte_eth_tx_burst(netdev_device(netdev, queues->tx_queue),
				netdev_device_queue(netdev, queues->tx_queue), queues->unsent,
				(uint16_t)queues->unsent_count);
	if (unlikely(shared))
		spin_unlock(lock);
	return sent;
}

/* Counts the unsent frames. A TSO chain is one entry of `unsent`, with an mbuf for each frame. */
static uint32_t frames_unsent(const struct nic_queues *queues)
{
	uint32_t frames = queues->unsent_count;

	for (uint32_t i = 0; queues->netdev->max_tso_segments && i < queues->unsent_count; i++)
		frames += queues->unsent[i]->nb_segs - 1u;
	return frames;
}

static void send_unsent(struct nic_queues *queues, uint64_t now)
{
	struct stats *stats = queues->stats;
	uint32_t sent = 0, frames = frames_unsent(queues);

	if (queues->netdev->started)
		sent = send_by_driver(queues, now);
	queues->unsent_count -= sent;
	for (uint32_t i = 0; i < queues->unsent_count; i++)
		queues->unsent[i] = queues->unsent[sent + i];
	stat_add(stats, tx_packets, frames - frames_unsent(queues));
	if (unlikely(queues->unsent_count) && nic_queues_have_stalled(queues, sent, now)) {
		stat_add(stats, dropped_port_stalled, frames);
		rte_pktmbuf_free_bulk(queues->unsent, queues->unsent_count);
		queues->unsent_count = 0;
	}
}

static void driver_flush(struct nic_queues *queues, struct tx_batch *batch, uint64_t now)
{
	if (batch->count)
		take_batch(queues, batch, now);
	if (queues->unsent_count)
		send_unsent(queues, now);
	if (!queues->blank[0])
		queues->blank_used = BURST;
	if (queues->unsent_count || !queues->blank_used ||
	    rte_pktmbuf_alloc_bulk(queues->netdev->mbuf_pool, queues->blank, queues->blank_used))
		return;
	for (uint32_t i = 0; i < queues->blank_used; i++)
		batch->frames[i].bytes = rte_pktmbuf_mtod(queues->blank[i], uint8_t *);
	queues->blank_used = 0;
	batch->room = BURST;
	batch->capacity = rte_pktmbuf_tailroom(queues->blank[0]);
}

void netdev_flush(struct nic_queues *queues, struct tx_batch *batch, uint64_t now)
{
	if (queues->netdev->has_packet_sockets)
		packet_flush(queues, batch, now);
	else
		driver_flush(queues, batch, now);
}
