/* What the processes of one program share in the arena, and the daemons never look at. */
#ifndef ACCEL_SHIM_SHARED_H
#define ACCEL_SHIM_SHARED_H

#include "common/base/lock_order.h"
#include "shim/daemon/mapping.h"

/* A futex lock. It holds its owner's session.signature, so it can be taken from a dead process. */
struct shared_lock {
	_Atomic uint32_t word;
};

#define LOCK_CONTENDED (1u << 31)

COLD void shared_lock_wait(struct shared_lock *lock);
COLD void shared_lock_wake(struct shared_lock *lock);

/* The atomic step alone, without the lock checks. */
static inline bool shared_lock_take(struct shared_lock *lock)
{
	uint32_t expected = 0;

	return atomic_compare_exchange_strong(&lock->word, &expected, session.signature);
}

static inline bool shared_trylock(struct shared_lock *lock, enum lock_rank rank)
{
	if (!shared_lock_take(lock))
		return false;
	note_locked(lock, rank);
	return true;
}

static inline void shared_lock(struct shared_lock *lock, enum lock_rank rank)
{
	assert_may_lock(rank);
	if (unlikely(!shared_lock_take(lock)))
		shared_lock_wait(lock);
	note_locked(lock, rank);
}

/* Also a full fence, on which the callers rely. */
static inline void shared_unlock(struct shared_lock *lock)
{
	note_unlocked(lock);
	if (unlikely(atomic_exchange(&lock->word, 0) & LOCK_CONTENDED))
		shared_lock_wake(lock);
#ifndef __x86_64__
	full_fence();
#endif
}

enum epitem_state {
	EPITEM_UNUSED,
	EPITEM_ARMED,
	EPITEM_SPENT, /* one-shot, and has fired */
};

/* One entry of an epoll set. It is kept with its socket, under that socket's lock. */
struct epitem {
	uint64_t data;
	_Atomic uint32_t events;
	int fd;
	uint32_t set_generation;
	uint16_t ready_set;
	uint8_t state;
	bool untried; /* added or changed since the last scan, which counts as an edge */
	/* For edge triggering: the socket's progress and state at the last event. */
	uint32_t seen_rx, seen_grants;
	uint16_t seen_state;
	uint16_t kernel_events; /* of a listener's kernel queue, not yet reported */
	_Atomic uint32_t next;
};

/* Each socket has room for one epitem. Further ones come from a table of this size. */
#define MAX_EPITEMS 262144u

struct shared_ready_set {
	_Alignas(CACHE_LINE) struct shared_lock lock; /* over the ready list */
	_Atomic uint32_t generation;
	_Atomic uint32_t sleepers;
	_Atomic bool nested; /* its descriptor is itself being polled */
	/* The set has gone to another program, so all its entries must be in the kernel. */
	_Atomic bool escaped;
	_Atomic bool listed; /* the ready list has entries, or is being scanned */
	bool scanning; /* if a new owner of the lock finds this set, the last died in a scan */
};

#define READY_MAX ARRIVALS_MAX

/* See shim/socket/wait/ready_list.h. */
struct ready_list {
	_Alignas(CACHE_LINE) uint32_t head, tail;
	uint32_t overflow_count, overflow_turn;
	bool overflowed; /* the scan in progress began with an overflow */
	uint32_t queue[READY_MAX];
	_Atomic uint64_t queued[MAX_ENDPOINTS / 64];
	/* Endpoints that found the queue full. They enter it later, by number and in rotation. */
	uint64_t overflow[MAX_ENDPOINTS / 64];
};

struct shared {
	struct shared_lock pool_lock;	 /* over the free epitems and new ready sets */
	_Atomic uint32_t sweep_hands[2]; /* where the sweep of each send chunk pool goes on */
	uint32_t free_epitem, epitems_touched;
	struct shared_ready_set ready_sets[MAX_READY_SETS];
	struct epitem epitems[MAX_EPITEMS];
	struct ready_list ready_lists[MAX_READY_SETS];
};

_Static_assert(sizeof(struct shared) <= ARENA_PROGRAM_BYTES, "the arena has room for it");

/*
 * Whether the kernel says that every other process that holds endpoint @id has ended. acceld knows
 * that better, so this is for when it does not answer.
 */
bool other_holders_have_ended(uint32_t id);

static inline struct shared *shared(void)
{
	return (struct shared *)session.arena->program;
}

#endif
