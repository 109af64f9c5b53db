/* The DPDK port. Nothing outside this folder knows of DPDK. */
#ifndef ACCEL_PORT_H
#define ACCEL_PORT_H

#include "common/link.h"
#include "fastpath/engine.h"

#define PORT_QUEUES_MAX 16

struct rte_mbuf;
struct rte_mempool;

struct port {
	/* Each receive queue is queue 0 of a device, from `id` on. Only AF_XDP has several. */
	uint16_t id, queues, next_queue;
	unsigned interface; /* the kernel's index for it, if the driver works through the kernel */
	bool started, link_up;
	bool rx_checksums, tx_checksums, interrupts;
	bool is_pci, is_xdp, is_memif_client;
	bool huge_pages;
	int packet_socket; /* if not 0, frames leave through this */
	uint64_t started_at;
	struct rte_mempool *pool;
	struct core *core;

	uint32_t received_count;
	struct rte_mbuf *received[BURST];
	struct rte_mbuf *blank[BURST]; /* behind the engine's batch */
	uint32_t blank_used;
	uint32_t waiting_count;
	struct rte_mbuf *waiting[BURST]; /* that the port has not taken yet */
	uint64_t waiting_since;

	/* Descriptors that become readable when a frame arrives. Without any, sleeps are timed. */
	uint32_t wake_count;
	int wake_fds[PORT_QUEUES_MAX];

	char error[LINK_TEXT_MAX];
};

/* Starts DPDK, opens the device and sets core.mac. On failure port.error says what to do. */
bool port_open(struct port *port, const char *devargs, struct core *core);
void port_close(struct port *port);

/* Call it now and then. Returns false when only a new process can get the link back. */
bool port_watch_link(struct port *port, uint64_t now);

/* The frames stay valid until the next call. */
uint32_t port_receive(struct port *port, struct rx_frame frames[BURST]);

/* Sends the batch and refills it. While the port is full, the batch is left with no room. */
void port_flush(struct port *port, struct tx_batch *batch, uint64_t now);

void port_set_interrupts(struct port *port, bool on);

/* After poll() has given @events for one of wake_fds: makes it fit to wait on again. */
void port_clear_wake(struct port *port, int fd, short events);

/* packet.c. Where it does not apply, or cannot be had, the driver sends. */
void packet_open(struct port *port);
/* Like the driver, it frees the frames that it takes, and returns how many. */
uint32_t packet_send(struct port *port, struct rte_mbuf **buffers, uint32_t count);

/* memory.c. Whether the port's node has enough, and the node to ask DPDK for. */
bool memory_has_huge_pages(void);
int memory_node(void);

/* For eal.c. */
bool eal_start(struct port *port, const char *devargs);
bool port_fail(struct port *port, const char *format, ...) PRINTF(2, 3);

#endif
