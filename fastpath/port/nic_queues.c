/* Divides the network device's queues among the cores, and lets each core sleep on its own. */
#include <poll.h>
#include <rte_ethdev.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fastpath/port/netdev.h"

/* A device that takes nothing for this long is down or stuck, and its unsent frames are dropped. */
#define STALL_TIME (20 * MILLISECOND)

/*
 * If this fails the thread has no mbuf cache, and uses the mbuf pool directly, which is only
 * slower.
 */
void netdev_enter_thread(const struct netdev *netdev)
{
	if (!netdev->has_rings)
		rte_thread_register();
}

void nic_queues_init(struct nic_queues *queues, struct netdev *netdev, uint32_t index,
		     struct stats *stats)
{
	queues->netdev = netdev;
	queues->stats = stats;
	queues->tx_queue = netdev->queues ? index % netdev->queues : 0;
}

void nic_queues_assign(struct nic_queues *queues, uint32_t queue_mask, uint32_t cores)
{
	/*
	 * Disarm now. The core may be asleep, and must not turn off the interrupts of the queues'
	 * next owner when it wakes.
	 */
	nic_queues_disarm(queues, NULL);
	queues->cores = (uint16_t)cores;
	queues->queue_count = queues->next_queue = 0;
	for_each_bit(queue, queue_mask)
		queues->rx_queues[queues->queue_count++] = (uint16_t)queue;
}

bool nic_queues_have_stalled(struct nic_queues *queues, uint32_t sent, uint64_t now)
{
	if (sent)
		queues->unsent_since = now;
	return !sent && (!queues->netdev->link_up || now - queues->unsent_since > STALL_TIME);
}

bool nic_queues_are_empty(const struct nic_queues *queues, uint64_t now)
{
	return !queues->unsent_count && now * 1000 >= queues->sent_by;
}

uint32_t nic_queues_arm(struct nic_queues *queues, struct pollfd *fds)
{
	struct netdev *netdev = queues->netdev;

	queues->armed = netdev->wake_count;
	for (uint32_t i = 0; queues->armed && i < queues->queue_count; i++) {
		fds[i] = (struct pollfd){ netdev->wake_fds[queues->rx_queues[i]], POLLIN };
		if (netdev->interrupts)
			rte_eth_dev_rx_intr_enable(netdev->id, queues->rx_queues[i]);
		if (netdev->has_rings)
			ring_set_asleep(&netdev->rings[queues->rx_queues[i]], true);
	}
	return queues->armed ? queues->queue_count : 0;
}

static void clear_wake(struct netdev *netdev, const struct pollfd *wake)
{
	uint64_t value;
	socklen_t size = sizeof(value);

	if (netdev->interrupts && wake->revents && read(wake->fd, &value, sizeof(value)) < 0)
		netdev->wake_count = 0;
	/*
	 * A packet socket keeps reporting POLLERR after its link went down, until the error is
	 * read.
	 */
	if (netdev->interface && wake->revents & POLLERR)
		getsockopt(wake->fd, SOL_SOCKET, SO_ERROR, &value, &size);
}

void nic_queues_disarm(struct nic_queues *queues, const struct pollfd *fds)
{
	struct netdev *netdev = queues->netdev;

	for (uint32_t i = 0; queues->armed && i < queues->queue_count; i++) {
		if (netdev->interrupts)
			rte_eth_dev_rx_intr_disable(netdev->id, queues->rx_queues[i]);
		if (netdev->has_rings)
			ring_set_asleep(&netdev->rings[queues->rx_queues[i]], false);
		if (fds)
			clear_wake(netdev, &fds[i]);
	}
	queues->armed = false;
}
