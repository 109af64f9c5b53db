/*
 * Channels (common/abi/arena.h), from the program's side. An epoll set keeps one for life, and a
 * thread that must sleep on several descriptors borrows one. Channel 0 means none.
 */
#ifndef ACCEL_SHIM_READY_SET_H
#define ACCEL_SHIM_READY_SET_H

#include "shim/daemon/shared.h"

static inline struct channel *channel_at(uint32_t channel)
{
	return &session.arena->channels[channel];
}

static inline struct shared_channel *channel_state(uint32_t channel)
{
	return &shared()->channels[channel];
}

/* Both need the process lock. */
uint32_t channel_create(void);
void channel_destroy(uint32_t channel);

uint32_t channel_borrow(void);
void channel_give_back(uint32_t channel);

/* Destroys the channels that no thread has borrowed since the last call. It needs the process lock.
 */
void channels_trim(void);

/* Whether another process holds the channel too. */
bool channel_is_shared(uint32_t channel);

/* A descriptor that is readable once the channel is rung, or -1 if the channel has none. */
int channel_doorbell(uint32_t channel);
/* The same, but it asks acceld for one, unless descriptors are short. */
int channel_fetch_doorbell(uint32_t channel);
/* The channel whose doorbell is @file, which is one of the shim's own; or 0. */
uint32_t channel_of_doorbell(struct file *file);
void channel_drain(uint32_t channel);

/*
 * From now on a change wakes a sleeper. The notifier stores the change and then reads this; the
 * caller, after this, looks for changes. One of them sees the other.
 */
static inline void channel_arm(uint32_t channel, enum channel_sleep how)
{
	store_relaxed(&channel_at(channel)->cpu, self.cpu);
	atomic_store(&channel_at(channel)->sleep, how);
	full_fence();
}

/* Wakes whoever sleeps there. */
void channel_ring(uint32_t channel);
/* The same, for a caller that has disarmed the sleeper. */
void channel_wake(uint32_t channel, enum channel_sleep how);

void channel_watch(uint32_t channel, uint32_t endpoint);
void channel_unwatch(uint32_t channel, uint32_t endpoint);

/* Marks @endpoint as changed in one channel, or in all that watch it. */
void channel_mark(uint32_t channel, uint32_t endpoint);
void channels_notify(uint32_t endpoint);

/* Gives a new acceld the doorbells, and makes up for the rings that were missed. */
void channels_show_doorbells(void);

/* In a child after fork: forgets the channels that it does not hold. */
void channels_inherit(void);

#endif
