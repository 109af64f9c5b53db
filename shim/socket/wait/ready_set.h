/*
 * Ready sets (common/abi/arena.h), from the program's side. A ready set collects the endpoints that
 * have changed among those that it watches, and wakes a thread that sleeps on it. An epoll set
 * keeps one for life, and a thread that must sleep on several descriptors borrows one. Ready set 0
 * means none.
 *
 * A thread that also waits for kernel descriptors cannot sleep on a futex. It is woken through the
 * ready set's doorbell, a descriptor that becomes readable when it is rung.
 */
#ifndef ACCEL_SHIM_READY_SET_H
#define ACCEL_SHIM_READY_SET_H

#include "shim/daemon/shared.h"

static inline struct ready_set *ready_set_at(uint32_t ready_set)
{
	return &session.arena->ready_sets[ready_set];
}

static inline struct shared_ready_set *ready_set_state(uint32_t ready_set)
{
	return &shared()->ready_sets[ready_set];
}

/* Returns a new ready set, or 0 if none is free. */
uint32_t ready_set_create(void);
/* Gives up this process's hold on the ready set, and closes its doorbell. */
void ready_set_destroy(uint32_t ready_set);

/* Returns a ready set for one wait, or 0. ready_set_give_back() keeps it for the next borrower. */
uint32_t ready_set_borrow(void);
void ready_set_give_back(uint32_t ready_set);

/*
 * Destroys the unused ready sets, from KEPT_READY_SETS up, that no thread has borrowed since the
 * last call.
 */
void ready_sets_trim(void);

/* Whether another process holds the ready set too. */
bool ready_set_is_shared(uint32_t ready_set);

/* Returns the ready set's doorbell, or -1 if it has none. */
int ready_set_doorbell(uint32_t ready_set);
/* As ready_set_doorbell(), but asks acceld for a missing doorbell unless descriptors are short. */
int ready_set_fetch_doorbell(uint32_t ready_set);
/* The ready set whose doorbell is @file, which is one of the shim's own; or 0. */
uint32_t ready_set_of_doorbell(struct file *file);
/* Reads the pending rings from the doorbell. */
void ready_set_drain(uint32_t ready_set);

/*
 * Arms the ready set: from now on a change wakes its sleeper. A notifier stores its change and then
 * reads `sleep`; the caller, after this, looks for changes. So one of them sees the other.
 */
static inline void ready_set_arm(uint32_t ready_set, enum ready_set_sleep how)
{
	store_relaxed(&ready_set_at(ready_set)->cpu, self.cpu);
	atomic_store(&ready_set_at(ready_set)->sleep, how);
	full_fence();
}

/* Disarms the ready set, and wakes its sleepers if it was armed. */
void ready_set_ring(uint32_t ready_set);
/*
 * Wakes sleepers that the caller has already disarmed. With READY_SET_ON_ENDPOINT, @ready_set is an
 * endpoint.
 */
void ready_set_wake(uint32_t ready_set, enum ready_set_sleep how);

void ready_set_watch(uint32_t ready_set, uint32_t endpoint);
void ready_set_unwatch(uint32_t ready_set, uint32_t endpoint);

/* Records in one ready set that @endpoint has changed, and wakes that set's sleeper. */
void ready_set_add_change(uint32_t ready_set, uint32_t endpoint);
/*
 * Does so in all the ready sets that watch @endpoint, and wakes the threads that wait for it alone.
 */
void ready_sets_notify(uint32_t endpoint);

/*
 * Sends a new acceld the doorbells from ready set *@next on, and rings those whose sets have
 * pending events. Returns false, with *@next at the one to go on from, if acceld does not answer.
 */
bool ready_sets_show_doorbells(uint32_t *next);

/* In a child after fork: forgets the ready sets that it does not hold. */
void ready_sets_inherit(void);

#endif
