/* The DPDK port. Nothing outside this folder knows of DPDK. */
#ifndef ACCEL_NETDEV_H
#define ACCEL_NETDEV_H

#include "common/daemons/link.h"
#include "fastpath/engine/engine.h"

#define NETDEV_QUEUES_MAX 16

struct pollfd;
struct rte_eth_dev_info;
struct rte_mbuf;
struct rte_mempool;
struct tso_frame;

struct netdev {
	/* With AF_XDP each queue is a device of its own, from `id` on. */
	uint16_t id, devices;
	uint16_t queues;    /* in each direction */
	unsigned interface; /* the kernel's index for it, if the driver works through the kernel */
	_Atomic bool started, link_up;
	bool rx_checksums, tx_checksums, ip_checksums, interrupts;
	bool is_pci, is_xdp, is_tap, is_memif_client;
	bool huge_pages;
	bool small_buffers;	   /* of FRAME_MAX bytes */
	int packet_socket;	   /* if not 0, frames leave through this */
	_Atomic uint32_t speed;	   /* bits a microsecond, if frames wait in queues of the device */
	uint32_t max_tso_segments; /* of segments that the device takes as one, or 0 */
	uint64_t started_at;
	struct rte_mempool *mbuf_pool;
	struct daemon_shm *shm;

	/* For each queue, what becomes readable when a frame arrives. With none, sleeps are timed.
	 */
	_Atomic uint32_t wake_count;
	int wake_fds[NETDEV_QUEUES_MAX];

	char error[LINK_TEXT_MAX];

	/* For cores that have to share a transmit queue. */
	struct {
		_Alignas(CACHE_LINE) struct spinlock lock;
	} senders[NETDEV_QUEUES_MAX];
};

/* One core's part of the port: some of its receive queues, a transmit queue, and buffers. */
struct nic_queues {
	struct netdev *netdev;
	struct stats *stats;
	uint16_t queue_count, next_queue, rx_queues[NETDEV_QUEUES_MAX];
	uint16_t last_queue; /* from which the latest burst came */
	uint16_t tx_queue;
	uint16_t cores;
	bool armed;
	uint64_t sent_by; /* nanoseconds: when the device should have sent all that it has taken */

	uint32_t received_count;
	struct rte_mbuf *received[BURST];
	struct rte_mbuf *blank[BURST]; /* behind the engine's batch */
	uint32_t blank_used;
	uint32_t unsent_count;
	struct rte_mbuf *unsent[BURST]; /* that the port has not taken yet */
	uint64_t unsent_since;
};

static inline uint16_t netdev_device(const struct netdev *netdev, uint16_t queue)
{
	return netdev->is_xdp ? netdev->id + queue : netdev->id;
}

static inline uint16_t netdev_device_queue(const struct netdev *netdev, uint16_t queue)
{
	return netdev->is_xdp ? 0 : queue;
}

/*
 * Starts DPDK, opens the device for up to @cores and sets core.mac. On failure port.error says what
 * to do.
 */
bool netdev_open(struct netdev *netdev, const char *devargs, struct daemon_shm *shm,
		 uint32_t cores);
void netdev_close(struct netdev *netdev);

/* Call it now and then. Returns false when only a new process can get the link back. */
bool netdev_watch_link(struct netdev *netdev, uint64_t now);

/* burst.c */

/* The frames stay valid until the next call. */
uint32_t netdev_receive(struct nic_queues *queues, struct rx_frame frames[BURST]);

/* Sends the batch and refills it. While the port is full, the batch is left with no room. */
void netdev_flush(struct nic_queues *queues, struct tx_batch *batch, uint64_t now);

/* share.c */

/* Each further thread calls this first, to get a cache of buffers of its own. */
void netdev_enter_thread(void);
void nic_queues_init(struct nic_queues *queues, struct netdev *netdev, uint32_t index,
		     struct stats *stats);
/* It is now one of @cores, and reads the queues whose bits are in @queues. */
void nic_queues_assign(struct nic_queues *queues, uint32_t queue_mask, uint32_t cores);
/* Whether its frames are past the point at which those of another share could overtake them. */
bool nic_queues_are_empty(const struct nic_queues *queues, uint64_t now);
/* Around a sleep. The first fills @fds with what to wait on, and returns how many. */
uint32_t nic_queues_arm(struct nic_queues *queues, struct pollfd *fds);
void nic_queues_disarm(struct nic_queues *queues, const struct pollfd *fds);

/* segmentation.c */

/* The transmit offloads to ask for, if the device can cut up runs. */
uint64_t tso_offloads(struct netdev *netdev, const struct rte_eth_dev_info *info);
/* Replaces each run among @buffers by one chain. Returns how many are left. */
uint32_t tso_join(struct nic_queues *queues, struct rte_mbuf **buffers, uint32_t count);
/* Describes the run that begins with the first of @buffers, and returns its length. */
uint32_t tso_gather(struct tso_frame *tso, struct rte_mbuf **buffers, uint32_t count);
/* The engine's segments have partial checksums. The slow path's frames are complete. */
#define mbuf_has_partial_checksum(buffer) ((buffer)->ol_flags & RTE_MBUF_F_TX_TCP_CKSUM)

/* packet.c. Where it does not apply, or cannot be had, the driver sends. */
void packet_open(struct netdev *netdev);
/* Like the driver, it frees the frames that it takes, and returns how many. */
uint32_t packet_send(struct nic_queues *queues, struct rte_mbuf **buffers, uint32_t count);

/* buffers.c. Sets port.pool, for its queues and up to @cores. */
bool buffers_create(struct netdev *netdev, uint32_t cores);

/* memory.c. Whether the port's node has @mib free, and the node to ask DPDK for. */
bool memory_has_huge_pages(long mib);
int memory_node(void);

/* For eal.c. */
bool eal_start(struct netdev *netdev, const char *devargs);
bool netdev_fail(struct netdev *netdev, const char *format, ...) PRINTF(2, 3);

#endif
