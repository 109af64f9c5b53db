/*
 * The daemons' shared memory: what acceld shares with the fast path. No program ever maps it.
 *
 * acceld owns it, and it holds indexes but no pointers, so a new fast path carries on where a dead
 * one stopped.
 */
#ifndef ACCEL_SHM_H
#define ACCEL_SHM_H

#include "common/abi/arena.h"
#include "common/daemons/capture_writer.h"
#include "common/daemons/counters.h"
#include "common/daemons/flow.h"
#include "common/daemons/hystart.h"
#include "common/daemons/losses.h"
#include "common/daemons/quota.h"
#include "common/daemons/ring.h"

/* Limits of one daemon. Flow 0 means none. */
#define MAX_PROGRAMS 2048u
#define MAX_FLOWS BITSET_IDS
#define FLOW_BUCKETS (2 * MAX_FLOWS)
#define QUEUE_HINTS 65536u
#define MAX_INTERFACES 16u

_Static_assert(MAX_ENDPOINTS <= 1u << 20 && MAX_INTERFACES <= 1u << 4, "a flow has room for both");

/* The daemons' own record of a receive chunk. The arena has a copy for the shim. */
struct rx_chunk {
	uint32_t start, next;
	uint32_t flow; /* 0 while it is free */
};

/* The classes of receive chunks. The first two equal the results of chunk_is_large(). */
enum {
	CLASS_SMALL,
	CLASS_LARGE,
	CLASS_PERSISTENT,
	CLASSES
};

struct chunk_class {
	/*
	 * How many chunks are parked (freed by their flow but still on loan to the program), and
	 * where the next search for returned ones begins. Parked chunks count as used.
	 */
	uint32_t parked, parked_hand;
	struct chunk_pool pool;
};

/*
 * The receive allocator of one program, and all else about the program that the daemons must be
 * able to trust.
 */
struct rx_allocator {
	_Alignas(PAGE_BYTES) struct spinlock lock; /* protects `classes` and the free chunks */
	uint32_t sweep_hand;
	uint32_t quota;		     /* the index of its user's limits in daemon_shm.quotas */
	_Atomic uint32_t persistent; /* how many persistent chunks the fast path has mapped */
	_Atomic bool pool_file_lost; /* no persistent chunk may ever be used again */
	uint64_t parked[LENDABLE_CHUNKS / 64];
	uid_t user; /* the user whose captures may see the program's frames */
	/* The program's payload bytes, counted by each core separately. */
	struct traffic_count {
		_Alignas(CACHE_LINE) _Atomic uint64_t rx_bytes;
		_Atomic uint64_t tx_bytes;
	} traffic[MAX_CORES];
	struct chunk_class classes[CLASSES];
	/*
	 * Endpoints whose events the fast path has deferred, because the program has used up its
	 * notifications for one round (EVENTS_PER_ROUND).
	 */
	_Alignas(CACHE_LINE) struct bitset deferred_events;
	_Alignas(CACHE_LINE) _Atomic uint32_t flow_of[MAX_ENDPOINTS];
	struct rx_chunk chunks[POOL_CHUNKS];
};

enum slow_state {
	SLOW_AWAKE,
	SLOW_TICKING, /* asleep, but for a few milliseconds at most */
	SLOW_ASLEEP,
};

/* An idle core of the fast path sleeps at most this long between two rounds. */
#define LONGEST_SLEEP SECOND

/* What one thread of the fast path shares with acceld and with the other threads. */
struct core_state {
	_Alignas(CACHE_LINE) _Atomic uint32_t asleep;
	/*
	 * The core's busy time so far, in microseconds. acceld sets a threshold in `alarm`. A core
	 * that passes it wakes acceld, so acceld needs no timer to notice load.
	 */
	_Alignas(CACHE_LINE) _Atomic uint64_t busy;
	_Atomic uint64_t alarm;
	/*
	 * For acceld's watchdog: a number that keeps changing while the core runs, and its thread
	 * id.
	 */
	_Atomic uint32_t heartbeat;
	_Atomic int32_t thread;
	struct stats stats;
};

/* One of the kernel's interfaces that accel shares, or else the DPDK port and its tap. */
struct shm_interface {
	struct mac mac; /* the fast path sets a DPDK port's */
	bool has_ethernet;
	_Atomic bool is_served; /* acceld knows no reason to leave it to the kernel */
	_Atomic int32_t index;	/* the kernel's, or 0 if it has been deleted */
	_Atomic uint32_t mtu;
};

struct daemon_shm {
	uint64_t hash_keys[9];
	uint32_t interface_count;
	struct shm_interface interfaces[MAX_INTERFACES];
	_Atomic uint32_t interface_changes; /* how often an MTU or `is_served` has changed */
	uint32_t port_mtu;	/* the largest that the DPDK port can have; the fast path sets it */
	bool shares_interfaces; /* the kernel has them too, and opens every connection */
	bool partial_checksums; /* peers may be on this machine, and leave checksums unfinished */

	/*
	 * How many messages acceld has sent to the fast path (link.h), and how many that has
	 * finished.
	 */
	_Atomic uint32_t messages_sent, messages_done;
	/*
	 * How many programs acceld has. A core that polls them all need not check for a doorbell.
	 */
	_Atomic uint32_t program_count;

	/*
	 * acceld's settings: the most cores, and the microseconds of work between updates of
	 * `busy`.
	 */
	uint32_t cores_allowed, load_step;
	_Atomic uint32_t cores_wanted; /* acceld's request. The fast path clears it when done. */
	_Atomic uint32_t cores_active, cores_limit;
	uint32_t cores_used; /* the most cores that any fast path has had active */

	/* How far a receive buffer may grow by itself, by tcp_rmem and tcp_moderate_rcvbuf. */
	_Atomic uint32_t receive_buffer_max;

	_Alignas(CACHE_LINE) _Atomic uint32_t slow_state;
	/* A program's chunk pool is, so acceld should make room in it. */
	_Atomic bool pool_is_nearly_full;

	struct core_state fast[MAX_CORES];
	struct stats slow_stats;

	/*
	 * A kick asks the fast path to serve a flow although no segment has come: to send, to
	 * acknowledge, or to act on flags that the slow path has set. These are the flows that the
	 * slow path has kicked.
	 */
	_Alignas(CACHE_LINE) struct bitset kicks;
	/* The other direction: flows that need the slow path's attention (flow_ctx_alert()). */
	_Alignas(CACHE_LINE) struct bitset attention;

	/* Received frames that belong to no active flow, for the slow path. */
	struct ring exceptions;
	/*
	 * Frames that the slow path passes back, because their flow has become active meanwhile.
	 * The fast path replays them: it handles them as if they had just arrived.
	 */
	struct ring replays;
	/* Frames that the slow path and the kernel want sent. */
	struct ring outgoing;

	/*
	 * By a tuple's hash, the receive queue on which its last SYN came, or the ring that acceld
	 * has steered it to. A new flow starts there.
	 */
	_Atomic uint8_t queue_hints[QUEUE_HINTS];
	/*
	 * A flow's home is the core that sends and receives for it. home_core() computes it from
	 * this entry: the flow's receive queue in the low byte, and a byte of its hash in the high
	 * one.
	 */
	_Atomic uint16_t homes[MAX_FLOWS];

	struct quota quotas[MAX_PROGRAMS];

	_Atomic uint32_t buckets[FLOW_BUCKETS];
	struct flow flows[MAX_FLOWS];
	struct losses losses[MAX_FLOWS];
	struct hystart hystarts[MAX_FLOWS];
	struct rx_allocator rx_allocators[MAX_PROGRAMS];
};

/*
 * The address to which a received frame must have been sent. It is NULL on shared interfaces, where
 * the steering has checked that.
 */
static inline const struct mac *shm_receiving_mac(const struct daemon_shm *shm)
{
	return shm->shares_interfaces ? NULL : &shm->interfaces[0].mac;
}

static inline uint32_t flow_id(const struct daemon_shm *shm, const struct flow *flow)
{
	return (uint32_t)(flow - shm->flows);
}

/* Multiply-add hashing with secret keys, so that a peer cannot choose colliding tuples. */
static inline uint32_t tuple_hash(const struct daemon_shm *shm, const struct tuple *tuple)
{
	uint64_t ports = (uint32_t)tuple->local_port << 16 | tuple->remote_port;
	uint64_t sum = shm->hash_keys[0] * tuple->local.words[3] +
		       shm->hash_keys[1] * tuple->remote.words[3] + shm->hash_keys[2] * ports;

	if (unlikely(!address_is_v4(&tuple->remote))) {
		for (int i = 0; i < 3; i++)
			sum += shm->hash_keys[3 + i] * tuple->local.words[i] +
			       shm->hash_keys[6 + i] * tuple->remote.words[i];
	}
	return (uint32_t)(sum >> 40);
}

static inline _Atomic uint32_t *flow_bucket(struct daemon_shm *shm, const struct tuple *tuple)
{
	return &shm->buckets[tuple_hash(shm, tuple) % FLOW_BUCKETS];
}

static inline _Atomic uint8_t *queue_hint(struct daemon_shm *shm, uint32_t hash)
{
	return &shm->queue_hints[hash % QUEUE_HINTS];
}

static inline uint16_t home_with_queue(uint32_t home, uint32_t queue)
{
	return (uint16_t)((home & 0xff00) | queue);
}

/*
 * Mixes the bits of @hash. The top byte of a linear hash can be the same for many ports in a row.
 */
static inline uint32_t scatter(uint32_t hash)
{
	hash *= 0x9e3779b1u;
	return (hash ^ hash >> 15) * 0x85ebca6bu >> 16;
}

static inline uint16_t tuple_home(struct daemon_shm *shm, const struct tuple *tuple)
{
	uint32_t hash = tuple_hash(shm, tuple);

	return home_with_queue(scatter(hash), load_relaxed(queue_hint(shm, hash)));
}

static inline uint32_t home_core(uint16_t home, bool by_queue, uint32_t cores)
{
	return (uint32_t)(by_queue ? home & 0xff : home >> 8) % cores;
}

/* One figure of `accelctl stats`, over all threads of both daemons. */
uint64_t shm_stat(const struct daemon_shm *shm, enum stat_id id);

static inline bool chunk_is_lent(struct arena *arena, uint32_t id)
{
	uint32_t index = id - SMALL_CHUNKS;

	return chunk_is_large(id) && arena_lent_chunks(arena, index / 64, bit_of(index));
}

/* The next four functions take no lock, so their results are only hints. */
static inline uint32_t rx_allocator_used(const struct rx_allocator *rx_allocator, uint32_t class)
{
	return load_relaxed(&rx_allocator->classes[class].pool.used);
}

static inline bool rx_allocator_is_nearly_full(const struct rx_allocator *rx_allocator, bool large)
{
	return rx_allocator_used(rx_allocator, large) > size_of_class(large) / 8 * 7;
}

static inline uint32_t rx_allocator_parked(const struct rx_allocator *rx_allocator)
{
	return rx_allocator->classes[CLASS_LARGE].parked +
	       rx_allocator->classes[CLASS_PERSISTENT].parked;
}

static inline uint32_t rx_allocator_large_in_flows(const struct rx_allocator *rx_allocator)
{
	return rx_allocator_used(rx_allocator, CLASS_LARGE) +
	       rx_allocator_used(rx_allocator, CLASS_PERSISTENT) -
	       rx_allocator_parked(rx_allocator);
}

/* The fast path has mapped the first @count persistent chunks, so they may be handed out. */
void rx_allocator_open_pool_file(struct rx_allocator *rx_allocator, struct arena *arena,
				 uint32_t count);
/*
 * Stops the use of persistent chunks for good. Returns false if it had stopped before. A signal
 * handler may call this.
 */
bool rx_allocator_lose_pool_file(struct rx_allocator *rx_allocator, struct arena *arena);

/*
 * Takes a receive chunk for @flow, of the other size if need be. A large one is persistent if
 * possible. Returns 0 when there is none.
 */
uint32_t rx_allocator_take(struct rx_allocator *rx_allocator, struct arena *arena, bool large,
			   uint32_t flow, enum lock_owner owner);

/* Records the free chunk @id as taken. Only for a receive allocator that nothing uses yet. */
void rx_allocator_mark_taken(struct rx_allocator *rx_allocator, uint32_t id);

/* Tells the shim how much of a chunk pool it must keep mapped. */
void rx_allocator_publish_end(struct rx_allocator *rx_allocator, struct arena *arena, bool large);

/* Frees ordinary chunks that have come back from a loan, with a bounded effort. */
void rx_allocator_recall(struct rx_allocator *rx_allocator, struct arena *arena,
			 enum lock_owner owner);

/* Frees the chain from @first up to, but without, @stop. Chunks on loan are freed later. */
void rx_allocator_free(struct rx_allocator *rx_allocator, struct arena *arena, uint32_t first,
		       uint32_t stop, enum lock_owner owner);

#endif
