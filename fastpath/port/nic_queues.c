/* Divides the port's queues among the cores, and lets each sleep on its own. */
#include <poll.h>
#include <rte_ethdev.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fastpath/port/port.h"

/* Without an lcore the thread takes its buffers from the pool itself, which is only slower. */
void port_enter_thread(void)
{
	rte_thread_register();
}

void port_share_init(struct port_share *share, struct port *port, uint32_t index,
		     struct stats *stats)
{
	share->port = port;
	share->stats = stats;
	share->tx_queue = port->queues ? index % port->queues : 0;
}

void port_share_assign(struct port_share *share, uint32_t queues, uint32_t cores)
{
	/* Its thread may be asleep, and must not turn off the next owner's interrupts later. */
	port_disarm(share, NULL);
	share->cores = (uint16_t)cores;
	share->queue_count = share->next_queue = 0;
	for_each_bit(queue, queues)
		share->queues[share->queue_count++] = (uint16_t)queue;
}

bool port_is_drained(const struct port_share *share, uint64_t now)
{
	return !share->waiting_count && now * 1000 >= share->sent_by;
}

uint32_t port_arm(struct port_share *share, struct pollfd *fds)
{
	const struct port *port = share->port;

	share->armed = port->wake_count;
	for (uint32_t i = 0; share->armed && i < share->queue_count; i++) {
		fds[i] = (struct pollfd){ port->wake_fds[share->queues[i]], POLLIN };
		if (port->interrupts)
			rte_eth_dev_rx_intr_enable(port->id, share->queues[i]);
	}
	return share->armed ? share->queue_count : 0;
}

static void clear_wake(struct port *port, const struct pollfd *wake)
{
	uint64_t value;
	socklen_t size = sizeof(value);

	if (port->interrupts && wake->revents && read(wake->fd, &value, sizeof(value)) < 0)
		port->wake_count = 0;
	/* A packet socket reports that its link went down until it is asked. */
	if (port->interface && wake->revents & POLLERR)
		getsockopt(wake->fd, SOL_SOCKET, SO_ERROR, &value, &size);
}

void port_disarm(struct port_share *share, const struct pollfd *fds)
{
	struct port *port = share->port;

	for (uint32_t i = 0; share->armed && i < share->queue_count; i++) {
		if (port->interrupts)
			rte_eth_dev_rx_intr_disable(port->id, share->queues[i]);
		if (fds)
			clear_wake(port, &fds[i]);
	}
	share->armed = false;
}
