/*
 * Ready sets (common/abi/arena.h), from the program's side. An epoll set keeps one for life, and a
 * thread that must sleep on several descriptors borrows one. Ready set 0 means none.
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

uint32_t ready_set_create(void);
void ready_set_destroy(uint32_t ready_set);

uint32_t ready_set_borrow(void);
void ready_set_give_back(uint32_t ready_set);

/* Destroys the ready sets that no thread has borrowed since the last call. */
void ready_sets_trim(void);

/* Whether another process holds the ready set too. */
bool ready_set_is_shared(uint32_t ready_set);

/* A descriptor that is readable once the ready set is rung, or -1 if the ready set has none. */
int ready_set_doorbell(uint32_t ready_set);
/* The same, but it asks acceld for one, unless descriptors are short. */
int ready_set_fetch_doorbell(uint32_t ready_set);
/* The ready set whose doorbell is @file, which is one of the shim's own; or 0. */
uint32_t ready_set_of_doorbell(struct file *file);
void ready_set_drain(uint32_t ready_set);

/*
 * From now on a change wakes a sleeper. The notifier stores the change and then reads this; the
 * caller, after this, looks for changes. One of them sees the other.
 */
static inline void ready_set_arm(uint32_t ready_set, enum ready_set_sleep how)
{
	store_relaxed(&ready_set_at(ready_set)->cpu, self.cpu);
	atomic_store(&ready_set_at(ready_set)->sleep, how);
	full_fence();
}

/* Wakes whoever sleeps there. */
void ready_set_ring(uint32_t ready_set);
/* The same, for a caller that has disarmed the sleeper. */
void ready_set_wake(uint32_t ready_set, enum ready_set_sleep how);

void ready_set_watch(uint32_t ready_set, uint32_t endpoint);
void ready_set_unwatch(uint32_t ready_set, uint32_t endpoint);

/* Marks @endpoint as changed in one ready set, or in all that watch it. */
void ready_set_mark(uint32_t ready_set, uint32_t endpoint);
void ready_sets_notify(uint32_t endpoint);

/* Gives a new acceld the doorbells, and makes up for the rings that were missed. */
void ready_sets_show_doorbells(void);

/* In a child after fork: forgets the ready sets that it does not hold. */
void ready_sets_inherit(void);

#endif
