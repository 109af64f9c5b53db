/*
 * The network device: a DPDK port, or the rings and packet sockets of interfaces that are steered
 * by tc. Those need no DPDK, and nothing outside this folder knows of it.
 */
#ifndef ACCEL_NETDEV_H
#define ACCEL_NETDEV_H

#include "common/daemons/link.h"
#include "fastpath/engine/engine.h"

#define NETDEV_QUEUES_MAX 16
/* An mbuf's room for a jumbo frame, with the header that the af_packet driver puts before it. */
#define JUMBO_ROOM 10240u

struct pollfd;
struct rte_eth_dev_info;
struct rte_mbuf;
struct rte_mempool;

/* Our end of one of the rings in common/daemons/frame_rings.h. Positions count bytes. */
struct frame_ring {
	_Alignas(CACHE_LINE) const uint8_t *data;
	unsigned long mask;
	unsigned long position; /* of the next record to take */
	unsigned long end;	/* `producer`, as last read */
	unsigned long released; /* `consumer`, as last written */
	const _Atomic unsigned long *producer;
	_Atomic unsigned long *consumer;
	struct ring_reader *reader;
};

struct netdev {
	/*
	 * With AF_XDP each queue is a DPDK port of its own. There are `devices` of those, from `id`
	 * on.
	 */
	uint16_t id, devices;
	uint16_t queues;    /* how many in each direction */
	unsigned interface; /* the ifindex, if the driver works through the kernel */
	_Atomic bool started, link_up;
	bool rx_checksums, tx_checksums, ip_checksums, interrupts;
	bool is_pci, is_xdp, is_tap, is_memif, is_memif_client;
	bool has_rings;
	bool has_packet_sockets; /* frames leave through those, and not through DPDK */
	bool huge_pages;
	bool small_buffers;	   /* the mbufs hold only FRAME_MAX bytes */
	bool jumbo_buffers;	   /* they hold JUMBO_ROOM bytes */
	_Atomic uint32_t speed;	   /* Mbit/s, or 0 if frames cannot be reordered between queues */
	uint32_t max_tso_segments; /* the most segments in one TSO frame, or 0 without TSO */
	uint64_t started_at;
	struct rte_mempool *mbuf_pool;
	struct daemon_shm *shm;

	/*
	 * For each queue, a descriptor that becomes readable when a frame arrives. If wake_count is
	 * 0 there are none, and an idle core polls with short sleeps.
	 */
	_Atomic uint32_t wake_count;
	int wake_fds[NETDEV_QUEUES_MAX];

	int packet_sockets[MAX_INTERFACES];
	struct frame_ring rings[FRAME_RINGS_MAX];
	uint64_t drops_counted; /* of those that the device reports */

	char error[LINK_TEXT_MAX];

	/* A lock for each transmit queue, used when there are more cores than queues. */
	struct {
		_Alignas(CACHE_LINE) struct spinlock lock;
	} senders[NETDEV_QUEUES_MAX];
};

/* One core's NIC queues: some of the receive queues, one transmit queue, and their mbufs. */
struct nic_queues {
	struct netdev *netdev;
	struct stats *stats;
	uint16_t queue_count, next_queue, rx_queues[NETDEV_QUEUES_MAX];
	uint16_t last_queue; /* the receive queue of the latest burst */
	uint16_t tx_queue;
	uint16_t cores;
	bool armed;
	uint64_t sent_by; /* when the device should have sent all that it has taken, in ns */

	uint32_t received_count;
	struct rte_mbuf *received[BURST];
	struct rte_mbuf *blank[BURST]; /* the mbufs of the engine's transmit batch */
	uint32_t blank_used;
	uint32_t unsent_count;
	struct rte_mbuf *unsent[BURST]; /* the frames that the device has not taken yet */
	uint32_t batch_end; /* with packet sockets, they are the batch's last before this index */
	uint64_t unsent_since;
	/* Received frames that came in several mbufs. */
	_Alignas(CACHE_LINE) uint8_t joined[BURST][JUMBO_FRAME_MAX];
};

static inline uint16_t netdev_device(const struct netdev *netdev, uint16_t queue)
{
	return netdev->is_xdp ? netdev->id + queue : netdev->id;
}

static inline uint16_t netdev_device_queue(const struct netdev *netdev, uint16_t queue)
{
	return netdev->is_xdp ? 0 : queue;
}

/* Whether the tap's MTU asks for them. memif chains its buffers, and AF_XDP's cannot grow. */
static inline bool netdev_needs_jumbo_buffers(const struct netdev *netdev)
{
	return !netdev->shm->shares_interfaces && !netdev->is_memif &&
	       load_relaxed(&netdev->shm->interfaces[0].mtu) > NETDEV_MTU;
}

/* The receive queue whose turn it is. */
static inline uint16_t nic_queues_next(struct nic_queues *queues)
{
	uint16_t queue = queues->rx_queues[queues->next_queue];

	if (++queues->next_queue == queues->queue_count)
		queues->next_queue = 0;
	return queue;
}

/*
 * Starts DPDK, opens the device for up to @cores cores, and sets its address in @shm. On failure
 * netdev->error gives the cause and the remedy.
 */
bool netdev_open(struct netdev *netdev, const char *devargs, struct daemon_shm *shm,
		 uint32_t cores);
void netdev_close(struct netdev *netdev);

/*
 * Updates link_up; call it periodically. Returns false when only a new process can get the link
 * back, or have buffers for the new MTU.
 */
bool netdev_watch_link(struct netdev *netdev, uint64_t now);
/* Adds the frames that the device has dropped since the last call to @stats. */
void netdev_count_drops(struct netdev *netdev, struct stats *stats);

/* rings.c */

/* In place of netdev_open(). */
bool rings_open(struct netdev *netdev, const struct port_rings *rings, struct daemon_shm *shm);
uint32_t rings_receive(struct nic_queues *queues, struct rx_frame frames[BURST]);
/* Has the filter wake the ring's descriptor for its next frame, or stop that. */
void ring_set_asleep(struct frame_ring *ring, bool asleep);

/* burst.c */

/* Receives a burst, and returns its length. The frames stay valid until the next call. */
uint32_t netdev_receive(struct nic_queues *queues, struct rx_frame frames[BURST]);

/*
 * Sends @batch and gives it new buffers. While the device is full, the batch is left with no room.
 */
void netdev_flush(struct nic_queues *queues, struct tx_batch *batch, uint64_t now);

/* nic_queues.c */

/* Each thread but the first calls this once, to get an mbuf cache of its own. */
void netdev_enter_thread(const struct netdev *netdev);
void nic_queues_init(struct nic_queues *queues, struct netdev *netdev, uint32_t index,
		     struct stats *stats);
/* Gives the core the receive queues in @queue_mask. @cores is the number of active cores. */
void nic_queues_assign(struct nic_queues *queues, uint32_t queue_mask, uint32_t cores);
/* After a try in which @sent frames have left and others not: whether to drop those. */
bool nic_queues_have_stalled(struct nic_queues *queues, uint32_t sent, uint64_t now);
/* Whether the core's frames have left, so that those of another core cannot overtake them. */
bool nic_queues_are_empty(const struct nic_queues *queues, uint64_t now);
/*
 * Call these before and after a sleep. The first fills @fds with the descriptors to wait on, and
 * returns how many.
 */
uint32_t nic_queues_arm(struct nic_queues *queues, struct pollfd *fds);
void nic_queues_disarm(struct nic_queues *queues, const struct pollfd *fds);

/* tso.c */

/* Returns the transmit offloads to enable for TSO, or 0 if the device lacks any of them. */
uint64_t tso_offloads(struct netdev *netdev, const struct rte_eth_dev_info *info);
/*
 * Joins consecutive segments of one flow into mbuf chains for TSO. Returns the new length of
 * @buffers.
 */
uint32_t tso_join(struct nic_queues *queues, struct rte_mbuf **buffers, uint32_t count);

/* packet.c. The first returns false with errno set. The second is as netdev_flush(). */
bool packet_open(struct netdev *netdev);
void packet_flush(struct nic_queues *queues, struct tx_batch *batch, uint64_t now);

/* buffers.c. Creates netdev->mbuf_pool, large enough for the device's queues and @cores cores. */
bool buffers_create(struct netdev *netdev, uint32_t cores);
/* The memory that DPDK needs with jumbo buffers, if there is a queue for each of @cores. */
long buffers_jumbo_mib(uint32_t cores);

/*
 * memory.c. Whether the device's NUMA node has @mib in free huge pages, and the node to ask DPDK
 * for.
 */
bool memory_has_huge_pages(long mib);
int memory_node(void);

/* eal.c. netdev_fail() sets netdev->error, adds DPDK's first logged error, and returns false. */
bool eal_start(struct netdev *netdev, const char *devargs, uint32_t cores);
bool netdev_fail(struct netdev *netdev, const char *format, ...) PRINTF(2, 3);

#endif
