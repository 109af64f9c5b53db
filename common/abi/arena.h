/*
 * The memory that one program, with the children it forks, shares with the daemons.
 *
 * It is a sealed, sparse memfd: only the pages in use cost memory, and the program maps little more
 * (shim/daemon/mapping.h). To the daemons all of it is untrusted, their own fields included. They
 * read a value once, check it, and keep whatever they rely on in their own shared memory
 * (common/daemons/shm.h).
 */
#ifndef ACCEL_ARENA_H
#define ACCEL_ARENA_H

#include "common/abi/chunk_pool.h"
#include "common/abi/endpoint.h"
#include "common/abi/handover.h"
#include "common/base/arrivals.h"

/* Limits of one program. Endpoint 0 means none. */
#define MAX_ENDPOINTS 131072u
#define MAX_PROCESSES 4096u
#define MAX_READY_SETS 4096u
#define MAX_LISTENERS 1024u
#define MAX_BACKLOG 4096u

/* Ready sets below this number keep their doorbells when they fall out of use. */
#define KEPT_READY_SETS 64u

/* The most cores (threads) that the fast path can have. */
#define MAX_CORES 8u

/* Room for the shim's own allocators. The daemons never read or write it. */
#define ARENA_PROGRAM_BYTES (212 * MIB)

/* How a thread sleeps on a ready set, and so how to wake it. */
enum ready_set_sleep {
	READY_SET_AWAKE,
	READY_SET_ON_FUTEX,
	READY_SET_ON_DOORBELL,
	/* Only passed to a wake_fn, whose @ready_set is then an endpoint's id. */
	READY_SET_ON_ENDPOINT,
};

/* Where an epoll set, or one waiting thread, learns which endpoints have changed. */
struct ready_set {
	_Alignas(PAGE_BYTES) _Atomic uint32_t sleep;
	_Atomic uint32_t cpu; /* the record in arena.handovers of the thread that last slept here */
	_Alignas(CACHE_LINE) struct bitset changed;
	struct arrivals order;
};

/* What one process holds. Bits, not counts, so that nothing is left wrong when it dies. */
struct holder {
	_Atomic uint64_t ready_sets[MAX_READY_SETS / 64];
	_Atomic uint64_t endpoints[MAX_ENDPOINTS / 64];
	_Atomic uint64_t chunks[LENDABLE_CHUNKS / 64]; /* receive chunks that it has borrowed */
};

/*
 * The most chunks that the shim borrows, so that most of the chunk pool always backs the receive
 * windows.
 */
#define MAX_LENT_CHUNKS (LARGE_CHUNKS / 4)

/*
 * A large receive chunk that has been read is not used again while a process holds it, or a send
 * stream or the write log refers to it. To the daemons that is only a late return, which harms no
 * other program. Nothing may reset `references`: a log relies on them after its process has died.
 */
struct loans {
	_Alignas(CACHE_LINE) _Atomic bool begun; /* set before the first chunk is borrowed */
	/* How many ordinary large chunks the daemons are waiting to get back. */
	_Atomic uint32_t parked;
	/* How many persistent chunks the daemons have mapped, and so can send from. */
	_Atomic uint32_t persistent;
	_Alignas(CACHE_LINE) _Atomic uint32_t references[LENDABLE_CHUNKS];
};

/* A listener's connections that wait for accept(): a ring that acceld fills. */
struct accept_queue {
	_Alignas(CACHE_LINE) _Atomic uint32_t produced;
	/* How many waiting clients a draining acceld has moved into kernel sockets. */
	_Atomic uint32_t parked;
	/*
	 * Processes of other arenas hold the listener too, or once did. Its clients then wait in
	 * acceld for CONTROL_ACCEPT. `pending` counts them, and `pending_edges` goes up for each.
	 */
	_Atomic bool has_siblings;
	_Atomic uint32_t pending, pending_edges;
	_Alignas(CACHE_LINE) _Atomic uint32_t consumed;
	_Atomic uint32_t unparked; /* how many of `parked` the program has taken */
	struct {
		uint32_t endpoint, generation;
	} entries[MAX_BACKLOG];
};

#define MAILBOX_LANES 64u
/* How many words of the lanes one call of mailbox_gather() moves before it stops. */
#define GATHERED_WORDS 2048u

/*
 * The endpoints that have work pending for a daemon. While `armed` is set the daemon sleeps, and
 * whoever posts an endpoint must also wake it.
 *
 * Lane 0 is for anyone. A pinned thread posts to the lane of its CPU, so that no other CPU of the
 * program writes those cache lines. The fast path gathers the other lanes into lane 0.
 */
struct mailbox {
	_Alignas(CACHE_LINE) _Atomic uint32_t armed; /* 0, or a number that differs each time */
	_Atomic uint32_t times_armed;
	_Atomic uint64_t open_lanes; /* a bit for each but lane 0, set before its first use */
	union {
		struct {
			struct bitset endpoints;
			struct arrivals order;
		};
		struct {
			struct bitset endpoints;
			struct arrivals order;
		} lanes[MAILBOX_LANES];
	};
};

/* The limits of the user and the host, so that the shim can help. Nothing is enforced from here. */
struct advice {
	_Alignas(CACHE_LINE) _Atomic uint32_t buffer_cap; /* for each stream, or 0 */
	_Atomic uint32_t notsent_lowat; /* the sysctl, or 0 if no send queue can reach it */
	/* The user is short of memory, so the shim borrows no chunks. */
	_Atomic bool short_of_memory;
	_Atomic bool has_device; /* acceld has a network device, and so a fast path */
	_Atomic bool has_port;	 /* that is a DPDK port, on which acceld opens connections itself */
};

/*
 * A bit of arena.daemon_generation: the arena's acceld is handing everything back, or has done so.
 */
#define DAEMON_DRAINING 1u

/*
 * The token of slot 0, which stands for all processes that were forked while no acceld ran. That
 * slot is never freed.
 */
#define UNKNOWN_TOKEN MAX_PROCESSES

/* A token must fit in 30 bits, since the shim keeps it in a lock word. */
static inline uint32_t make_token(uint32_t round, uint32_t slot)
{
	return round % (SIGNED_BY_PID / MAX_PROCESSES) * MAX_PROCESSES + slot;
}

/* In arena.pids: the slot has no token any more, but acceld has yet to clear its holder. */
#define SLOT_BEING_FREED (-1)

struct arena {
	/*
	 * The chunks come first, so that a file mapped over some of them is aligned for pages of
	 * any size.
	 */
	struct chunk_store store;

	/* Goes up with each acceld that reattaches the arena. */
	_Atomic uint32_t daemon_generation;
	/*
	 * Each live process has a slot below `process_slots`, and there a token. A token is never
	 * 0, and equals its slot modulo MAX_PROCESSES.
	 */
	_Atomic uint32_t process_slots;
	_Atomic uint32_t tokens[MAX_PROCESSES];
	/*
	 * For the next acceld: the process id in each slot, or 0, and the inode of the pid
	 * namespace that the ids belong to.
	 */
	_Atomic int32_t pids[MAX_PROCESSES];
	uint64_t pid_space;
	/* The serial of each process's request, until that is begun or withdrawn (control.h). */
	_Atomic uint32_t requests[MAX_PROCESSES];

	/*
	 * How far the endpoints, accept queues and receive chunk pools are in use. The shim maps
	 * them only that far.
	 */
	_Atomic uint32_t highest_endpoint, highest_queue;
	_Atomic uint32_t receive_pool_ends[2]; /* small, large */
	/* An endpoint that trimming has zeroed continues counting from this generation. */
	_Atomic uint32_t generation_floor;

	struct mailbox to_fast[MAX_CORES], to_slow;
	/*
	 * For each endpoint, the core whose mailbox it belongs in. A core that finds the entry
	 * wrong corrects it.
	 */
	_Alignas(CACHE_LINE) _Atomic uint8_t core_of[MAX_ENDPOINTS];
	struct loans loans;
	struct advice advice;
	struct handover handovers[HANDOVER_CPUS];
	struct chunk_pool send_pools[2]; /* small, large */
	/* The endpoint that has each send chunk, indexed by the chunk's id minus TX_POOL. */
	_Atomic uint32_t send_chunk_owners[FIRST_PERSISTENT];
	_Alignas(PAGE_BYTES) struct endpoint endpoints[MAX_ENDPOINTS];
	_Atomic uint64_t more_watchers[MAX_ENDPOINTS][MAX_READY_SETS / 64];
	struct ready_set ready_sets[MAX_READY_SETS];
	struct holder holders[MAX_PROCESSES];
	struct accept_queue accept_queues[MAX_LISTENERS];
	_Alignas(PAGE_BYTES) uint8_t program[ARENA_PROGRAM_BYTES];
};

_Static_assert(MAX_ENDPOINTS <= BITSET_IDS, "a bitset holds any endpoint");
_Static_assert(MAX_READY_SETS <= 64 * 64, "watcher_words has a bit for each word of watchers");
_Static_assert(sizeof(struct endpoint) == 8 * CACHE_LINE, "a change needs a new PROTOCOL_VERSION");

/* Gives @token its slot. Returns false if that is taken: both acceld and the shim take slots. */
bool arena_take_slot(struct arena *arena, uint32_t token);

/* Returns true to whichever comes first: acceld to begin the request, or the shim to withdraw it.
 */
static inline bool arena_claim_request(struct arena *arena, uint32_t slot, uint32_t serial)
{
	return atomic_compare_exchange_strong(&arena->requests[slot], &serial, 0);
}

/* The mailbox of the fast-path core that serves endpoint @id. */
static inline struct mailbox *arena_mailbox(struct arena *arena, uint32_t id)
{
	return &arena->to_fast[load_relaxed(&arena->core_of[id]) % MAX_CORES];
}

/* Adds @id, and returns whether the caller must wake the daemon. */
static inline bool mailbox_post_in(struct mailbox *mailbox, uint32_t lane, uint32_t id)
{
	arrivals_add(&mailbox->lanes[lane].order, &mailbox->lanes[lane].endpoints, id);
	return atomic_load(&mailbox->armed);
}

/*
 * Clears `armed`, so that later posters need not wake the daemon. The caller has read @armed and
 * then woken the daemon. It must not disarm first: if it were stopped in between, no other process
 * would wake the daemon either.
 */
static inline void mailbox_disarm(struct mailbox *mailbox, uint32_t armed)
{
	/* This fails if the daemon has woken and gone back to sleep meanwhile. */
	atomic_compare_exchange_strong(&mailbox->armed, &armed, 0);
}

static inline bool mailbox_post(struct mailbox *mailbox, uint32_t id)
{
	return mailbox_post_in(mailbox, 0, id);
}

static inline bool mailbox_pending(struct mailbox *mailbox)
{
	for_each_bit(lane, atomic_load(&mailbox->open_lanes) | 1) {
		if (bitset_pending(&mailbox->lanes[lane].endpoints))
			return true;
	}
	return false;
}

/*
 * Moves the endpoints that were posted in other lanes into lane 0. After GATHERED_WORDS it stops
 * and returns false, and *@first_lane is then where the next call begins.
 */
static inline bool mailbox_gather(struct mailbox *mailbox, uint8_t *first_lane)
{
	uint64_t lanes = atomic_load(&mailbox->open_lanes) & ~bit_of(0);
	uint32_t words = 0, first;

	if (likely(!lanes))
		return true;
	first = *first_lane;
	*first_lane = 0;
	for_each_bit(lane, lanes >> first << first) {
		if (unlikely(words >= GATHERED_WORDS)) {
			*first_lane = (uint8_t)lane;
			return false;
		}
		words += bitset_move(&mailbox->lanes[lane].endpoints, &mailbox->endpoints);
		words += arrivals_move(&mailbox->lanes[lane].order, &mailbox->order);
	}
	return true;
}

static inline uint32_t lane_of_cpu(uint32_t cpu)
{
	return 1 + cpu % (MAILBOX_LANES - 1);
}

/* Returns the lane in which a thread on @cpu may post to the fast path. */
static inline uint32_t arena_open_lane(struct arena *arena, uint32_t cpu)
{
	uint32_t lane = lane_of_cpu(cpu);

	for (uint32_t core = 0; core < MAX_CORES; core++)
		atomic_fetch_or(&arena->to_fast[core].open_lanes, bit_of(lane));
	return lane;
}

/*
 * The daemon asks to be woken. Returns false if work is pending already: no wake-up may come for
 * that, so it must not sleep.
 */
static inline bool mailbox_arm(struct mailbox *mailbox)
{
	uint32_t times = load_relaxed(&mailbox->times_armed) + 1;

	store_relaxed(&mailbox->times_armed, times);
	atomic_store(&mailbox->armed, 2 * times + 1);
	return !mailbox_pending(mailbox);
}

/*
 * The OR of the 64-bit words at byte @offset of struct holder, over the live processes in the slots
 * below @slots.
 */
uint64_t arena_held_word_below(struct arena *arena, uint32_t slots, size_t offset);

/*
 * arena_held_word_below() for all processes. In the shim, some of their holders may not be mapped.
 */
static inline uint64_t arena_held_word(struct arena *arena, size_t offset)
{
	return arena_held_word_below(
		arena, min_of(atomic_load(&arena->process_slots), MAX_PROCESSES), offset);
}

/*
 * Whether any process holds endpoint @id. A process clears its own bit and then calls this. Of two
 * that let go at once, at least one is told that the endpoint is free.
 */
static inline bool endpoint_is_held(struct arena *arena, uint32_t id)
{
	return arena_held_word(arena, offsetof(struct holder, endpoints[id / 64])) & bit_of(id);
}

/* Frees send chunk @id. Returns the next of its chain, or 0 if @id was not one that is taken. */
uint32_t send_chunk_free(struct arena *arena, uint32_t id);

/* Of the large receive chunks in @among, which are bits of word @word, those that are on loan. */
uint64_t arena_lent_chunks(struct arena *arena, uint32_t word, uint64_t among);

static inline _Atomic uint64_t *watcher_word(struct arena *arena, uint32_t id, uint32_t word)
{
	return word ? &arena->more_watchers[id][word] : &arena->endpoints[id].watchers;
}

/* Loops over each ready set that watches endpoint @id. */
#define for_each_watcher(ready_set, arena, id)                                       \
	for_each_bit(word_, load_relaxed(&(arena)->endpoints[id].watcher_words) | 1) \
		for_each_bit(bit_, load_relaxed(watcher_word(arena, id, word_)))     \
			for (uint32_t ready_set = word_ * 64 + bit_, once_ = 1; once_; once_ = 0)

/* The futex to wake, for all but READY_SET_ON_DOORBELL. */
static inline _Atomic uint32_t *sleepers_futex(struct arena *arena, uint32_t ready_set,
					       enum ready_set_sleep how)
{
	return how == READY_SET_ON_ENDPOINT ? &arena->endpoints[ready_set].sleepers
					    : &arena->ready_sets[ready_set].sleep;
}

typedef void wake_fn(void *context, uint32_t ready_set, enum ready_set_sleep how);

/* Marks endpoint @id as changed in one ready set, and calls @wake if someone sleeps there. */
static inline void ready_set_notify(struct arena *arena, uint32_t ready_set, uint32_t id,
				    wake_fn *wake, void *context)
{
	_Atomic uint32_t *sleep = &arena->ready_sets[ready_set].sleep;
	uint32_t how;

	arrivals_add(&arena->ready_sets[ready_set].order, &arena->ready_sets[ready_set].changed,
		     id);
	if (atomic_load(sleep) && (how = atomic_exchange(sleep, READY_SET_AWAKE)))
		wake(context, ready_set, how == READY_SET_ON_FUTEX ? how : READY_SET_ON_DOORBELL);
}

/*
 * A program can have every ready set watch every endpoint. So for endpoints with more than
 * FEW_WATCHERS, the daemons count one event for each watcher. Once a program has had
 * EVENTS_PER_ROUND in one iteration of the poll loop, its further events are deferred.
 */
#define FEW_WATCHERS 8u
#define EVENTS_PER_ROUND 1024u

/* endpoint_notify() without its fence. Returns how many ready sets it has notified. */
static inline uint32_t endpoint_notify_unfenced(struct arena *arena, uint32_t id, wake_fn *wake,
						void *context)
{
	uint32_t events = 0;

	if (endpoint_disarm(&arena->endpoints[id]))
		wake(context, id, READY_SET_ON_ENDPOINT);
	for_each_watcher(ready_set, arena, id) {
		ready_set_notify(arena, ready_set, id, wake, context);
		events++;
	}
	return events;
}

/* Notifies every ready set that watches endpoint @id. Call it after the change has been stored. */
static inline void endpoint_notify(struct arena *arena, uint32_t id, wake_fn *wake, void *context)
{
	/*
	 * A watcher sets its bit and then reads the state. So at least one side sees the other's
	 * write.
	 */
	full_fence();
	endpoint_notify_unfenced(arena, id, wake, context);
}

#endif
