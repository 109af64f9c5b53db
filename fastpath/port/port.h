/* The DPDK port. Nothing outside this folder knows of DPDK. */
#ifndef ACCEL_PORT_H
#define ACCEL_PORT_H

#include "common/daemons/link.h"
#include "fastpath/engine/engine.h"

#define PORT_QUEUES_MAX 16

struct pollfd;
struct rte_eth_dev_info;
struct rte_mbuf;
struct rte_mempool;
struct tso_frame;

struct port {
	/* With AF_XDP each queue is a device of its own, from `id` on. */
	uint16_t id, devices;
	uint16_t queues;    /* in each direction */
	unsigned interface; /* the kernel's index for it, if the driver works through the kernel */
	_Atomic bool started, link_up;
	bool rx_checksums, tx_checksums, ip_checksums, interrupts;
	bool is_pci, is_xdp, is_tap, is_memif_client;
	bool huge_pages;
	bool small_buffers;	/* of FRAME_MAX bytes */
	int packet_socket;	/* if not 0, frames leave through this */
	_Atomic uint32_t speed; /* bits a microsecond, if frames wait in queues of the device */
	uint32_t longest_run;	/* of segments that the device takes as one, or 0 */
	uint64_t started_at;
	struct rte_mempool *pool;
	struct daemon_shm *shm;

	/* For each queue, what becomes readable when a frame arrives. With none, sleeps are timed.
	 */
	_Atomic uint32_t wake_count;
	int wake_fds[PORT_QUEUES_MAX];

	char error[LINK_TEXT_MAX];

	/* For cores that have to share a transmit queue. */
	struct {
		_Alignas(CACHE_LINE) struct spinlock lock;
	} senders[PORT_QUEUES_MAX];
};

/* One core's part of the port: some of its receive queues, a transmit queue, and buffers. */
struct port_share {
	struct port *port;
	struct stats *stats;
	uint16_t queue_count, next_queue, queues[PORT_QUEUES_MAX];
	uint16_t last_queue; /* from which the latest burst came */
	uint16_t tx_queue;
	uint16_t cores;
	bool armed;
	uint64_t sent_by; /* nanoseconds: when the device should have sent all that it has taken */

	uint32_t received_count;
	struct rte_mbuf *received[BURST];
	struct rte_mbuf *blank[BURST]; /* behind the engine's batch */
	uint32_t blank_used;
	uint32_t waiting_count;
	struct rte_mbuf *waiting[BURST]; /* that the port has not taken yet */
	uint64_t waiting_since;
};

static inline uint16_t port_device(const struct port *port, uint16_t queue)
{
	return port->is_xdp ? port->id + queue : port->id;
}

static inline uint16_t port_device_queue(const struct port *port, uint16_t queue)
{
	return port->is_xdp ? 0 : queue;
}

/*
 * Starts DPDK, opens the device for up to @cores and sets core.mac. On failure port.error says what
 * to do.
 */
bool port_open(struct port *port, const char *devargs, struct daemon_shm *shm, uint32_t cores);
void port_close(struct port *port);

/* Call it now and then. Returns false when only a new process can get the link back. */
bool port_watch_link(struct port *port, uint64_t now);

/* burst.c */

/* The frames stay valid until the next call. */
uint32_t port_receive(struct port_share *share, struct rx_frame frames[BURST]);

/* Sends the batch and refills it. While the port is full, the batch is left with no room. */
void port_flush(struct port_share *share, struct tx_batch *batch, uint64_t now);

/* share.c */

/* Each further thread calls this first, to get a cache of buffers of its own. */
void port_enter_thread(void);
void port_share_init(struct port_share *share, struct port *port, uint32_t index,
		     struct stats *stats);
/* It is now one of @cores, and reads the queues whose bits are in @queues. */
void port_share_assign(struct port_share *share, uint32_t queues, uint32_t cores);
/* Whether its frames are past the point at which those of another share could overtake them. */
bool port_is_drained(const struct port_share *share, uint64_t now);
/* Around a sleep. The first fills @fds with what to wait on, and returns how many. */
uint32_t port_arm(struct port_share *share, struct pollfd *fds);
void port_disarm(struct port_share *share, const struct pollfd *fds);

/* segmentation.c */

/* The transmit offloads to ask for, if the device can cut up runs. */
uint64_t segmentation_offloads(struct port *port, const struct rte_eth_dev_info *info);
/* Replaces each run among @buffers by one chain. Returns how many are left. */
uint32_t segmentation_join(struct port_share *share, struct rte_mbuf **buffers, uint32_t count);
/* Describes the run that begins with the first of @buffers, and returns its length. */
uint32_t port_find_run(struct tso_frame *run, struct rte_mbuf **buffers, uint32_t count);
/* The engine's segments have partial checksums. The slow path's frames are complete. */
#define port_is_partial(buffer) ((buffer)->ol_flags & RTE_MBUF_F_TX_TCP_CKSUM)

/* packet.c. Where it does not apply, or cannot be had, the driver sends. */
void packet_open(struct port *port);
/* Like the driver, it frees the frames that it takes, and returns how many. */
uint32_t packet_send(struct port_share *share, struct rte_mbuf **buffers, uint32_t count);

/* buffers.c. Sets port.pool, for its queues and up to @cores. */
bool buffers_create(struct port *port, uint32_t cores);

/* memory.c. Whether the port's node has @mib free, and the node to ask DPDK for. */
bool memory_has_huge_pages(long mib);
int memory_node(void);

/* For eal.c. */
bool eal_start(struct port *port, const char *devargs);
bool port_fail(struct port *port, const char *format, ...) PRINTF(2, 3);

#endif
