/*
 * Receives from the BPF ring buffers that acceld's tc filter fills (common/daemons/frame_rings.h).
 * Each ring is one receive queue. The engine reads the frames where they lie, which libbpf's reader
 * would not allow, since it frees each record as soon as its callback returns.
 */
#include <errno.h>
#include <linux/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fastpath/port/netdev.h"

_Static_assert(RECORD_UNCHECKED == CHECKSUM_UNCHECKED && RECORD_VERIFIED == CHECKSUM_VERIFIED &&
		       RECORD_MAY_BE_PARTIAL == CHECKSUM_MAY_BE_PARTIAL,
	       "a record's checksum is an enum checksum_state");

/*
 * The filter reads our position for every frame, so that is published only after this many bytes,
 * and before a sleep.
 */
#define RELEASE_BYTES (64 * KIB)

/* Takes the ring's next record, or returns NULL if there is none or it is still being written. */
static const struct frame_record *take(struct frame_ring *ring)
{
	const uint8_t *header = ring->data + (ring->position & ring->mask);
	uint32_t length;

	/* These acquires pair with the kernel's releases, as it reserves and as it submits. */
	if (ring->position == ring->end &&
	    ring->position == (ring->end = load_acquire(ring->producer)))
		return NULL;
	length = load_acquire((const _Atomic uint32_t *)header);
	if (length & BPF_RINGBUF_BUSY_BIT)
		return NULL;
	/* The filter discards no record, and their sizes need no padding. */
	ring->position += BPF_RINGBUF_HDR_SZ + length;
	return (const struct frame_record *)(header + BPF_RINGBUF_HDR_SZ);
}

/* Lets the filter reuse all that has been taken. */
static void release(struct frame_ring *ring)
{
	ring->released = ring->position;
	store_release(ring->consumer, ring->position);
}

uint32_t rings_receive(struct nic_queues *queues, struct rx_frame frames[BURST])
{
	uint32_t count = 0;

	for (uint16_t tried = 0; count < BURST && tried < queues->queue_count; tried++) {
		uint16_t queue = nic_queues_next(queues);
		struct frame_ring *ring = &queues->netdev->rings[queue];
		const struct frame_record *record;

		if (ring->position - ring->released >= RELEASE_BYTES)
			release(ring);
		while (count < BURST && (record = take(ring))) {
			frames[count++] = (struct rx_frame){ record->frame, record->length,
							     record->checksum, record->interface };
			queues->last_queue = queue;
		}
	}
	return count;
}

void ring_set_asleep(struct frame_ring *ring, bool asleep)
{
	/* poll() finds a ring readable for as long as a record has not been released. */
	if (asleep)
		release(ring);
	/* A full fence, between this store and poll()'s look at the ring. See steer.bpf.c. */
	__atomic_store_n(&ring->reader->is_asleep, asleep, __ATOMIC_SEQ_CST);
}

/* The kernel maps the data twice in a row, so a record that wraps is in one piece. */
static bool map_ring(struct frame_ring *ring, int fd, uint32_t bytes)
{
	const size_t page = (size_t)getpagesize();
	void *ours = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	uint8_t *theirs = mmap(NULL, page + 2ul * bytes, PROT_READ, MAP_SHARED, fd, (off_t)page);

	if (ours == MAP_FAILED || theirs == MAP_FAILED)
		return false;
	ring->consumer = ours;
	ring->producer = (const _Atomic unsigned long *)theirs;
	ring->data = theirs + page;
	ring->mask = bytes - 1;
	ring->position = ring->end = load_relaxed(ring->consumer);
	return true;
}

/*
 * Drops what an earlier fast path has left, and what has come since. One of those frames may have
 * made it crash.
 */
static void drop_backlog(struct frame_ring *ring, struct stats *stats)
{
	while (take(ring))
		stat_add(stats, dropped_port_full, 1);
	release(ring);
}

bool rings_open(struct netdev *netdev, const struct port_rings *rings, struct daemon_shm *shm)
{
	struct ring_reader *readers = mmap(NULL, FRAME_RINGS_MAX * sizeof(*readers),
					   PROT_READ | PROT_WRITE, MAP_SHARED, rings->readers, 0);

	netdev->shm = shm;
	for (uint32_t queue = 0; queue < rings->count; queue++) {
		struct frame_ring *ring = &netdev->rings[queue];

		if (readers == MAP_FAILED || !map_ring(ring, rings->fds[queue], rings->bytes))
			return netdev_fail(netdev,
					   "cannot map the rings of frames: %s; raise the "
					   "fast path's limits",
					   strerror(errno));
		ring->reader = &readers[queue];
		netdev->wake_fds[queue] = rings->fds[queue];
		drop_backlog(ring, &shm->fast[0].stats);
	}
	netdev->wake_count = netdev->queues = (uint16_t)rings->count;
	netdev->has_rings = true;
	netdev->started = true;
	return packet_open(netdev) ||
	       netdev_fail(netdev, "cannot open a packet socket: %s; give acceld CAP_NET_RAW",
			   strerror(errno));
}
