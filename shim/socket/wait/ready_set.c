#include "shim/socket/wait/ready_set.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>

#include "shim/socket/wait/idle.h"
#include "shim/socket/wait/ready_list.h"

#define WORDS (MAX_CHANNELS / 64)

static struct own_fd doorbells[MAX_CHANNELS] SPARSE;
static _Atomic uint64_t idle[WORDS];
static _Atomic bool used_lately[MAX_CHANNELS] SPARSE; /* since the last trim */
static bool doorbells_closed; /* the daemons still have theirs. Under the process lock. */

static bool channel_reach(uint32_t channel)
{
	return arena_reach(channel_at(channel), sizeof(struct channel));
}

uint32_t channel_create(void)
{
	/* Slot 0 never lets go, so most channels are kept out of its reach. */
	uint32_t words = session.lost ? WORDS / 4 : WORDS, channel = 0, slots;

	if (session.lost && session.forsaken)
		return 0;
	shared_lock(&shared()->pool_lock);
	slots = arena_reach_holders();
	for (uint32_t word = 0; slots && word < words && !channel; word++) {
		uint64_t taken = arena_held_word_below(session.arena, slots,
						       offsetof(struct holder, channels[word]));

		taken |= !word;
		if (~taken)
			channel = word * 64 + (uint32_t)__builtin_ctzll(~taken);
	}
	if (!channel_reach(channel) ||
	    !arena_reach(ready_list_of(channel), sizeof(struct ready_list)))
		channel = 0;
	if (channel) {
		struct shared_channel *state = channel_state(channel);

		atomic_fetch_or(&session.holder->channels[channel / 64], bit_of(channel));
		if (session.token == UNKNOWN_TOKEN)
			atomic_fetch_or(&session.arena->holders[0].channels[channel / 64],
					bit_of(channel));
		atomic_fetch_add(&state->generation, 1);
		store_relaxed(&state->sleepers, 0);
		store_relaxed(&state->nested, false);
		store_relaxed(&state->escaped, false);
		store_relaxed(&channel_at(channel)->sleep, CHANNEL_AWAKE);
	}
	shared_unlock(&shared()->pool_lock);
	return channel;
}

void channel_destroy(uint32_t channel)
{
	doorbells_closed |= channel >= KEPT_CHANNELS && channel_doorbell(channel) >= 0;
	own_close(&doorbells[channel]);
	atomic_fetch_and(&session.holder->channels[channel / 64], ~bit_of(channel));
}

static bool take_idle(uint32_t channel)
{
	return atomic_fetch_and(&idle[channel / 64], ~bit_of(channel)) & bit_of(channel);
}

uint32_t channel_borrow(void)
{
	uint32_t channel;

	for (uint32_t word = 0; word < WORDS; word++) {
		for_each_bit(bit, load_relaxed(&idle[word])) {
			if (take_idle(word * 64 + (uint32_t)bit))
				return word * 64 + (uint32_t)bit;
		}
	}
	process_lock();
	channel = session.lost ? 0 : channel_create();
	process_unlock();
	return channel;
}

void channel_give_back(uint32_t channel)
{
	store_relaxed(&channel_at(channel)->sleep, CHANNEL_AWAKE);
	store_relaxed(&used_lately[channel], true);
	atomic_fetch_or(&idle[channel / 64], bit_of(channel));
}

void channels_trim(void)
{
	for (uint32_t word = KEPT_CHANNELS / 64; word < WORDS; word++) {
		for_each_bit(bit, load_relaxed(&idle[word])) {
			uint32_t channel = word * 64 + (uint32_t)bit;

			if (atomic_exchange(&used_lately[channel], false) || !take_idle(channel))
				continue;
			sys(SYS_madvise, channel_at(channel), sizeof(struct channel), MADV_REMOVE);
			channel_destroy(channel);
		}
	}
	if (doorbells_closed)
		session_reap();
	doorbells_closed = false;
}

bool channel_is_shared(uint32_t channel)
{
	uint32_t slots = arena_reach_holders();

	for (uint32_t slot = 0; slot < slots; slot++) {
		struct holder *holder = &session.arena->holders[slot];

		if (holder != session.holder &&
		    load_relaxed(&holder->channels[channel / 64]) & bit_of(channel))
			return true;
	}
	return !slots;
}

int channel_doorbell(uint32_t channel)
{
	return own_fd(&doorbells[channel]);
}

uint32_t channel_of_doorbell(struct file *file)
{
	size_t index = ((uintptr_t)file - (uintptr_t)doorbells) / sizeof(doorbells[0]);

	return index < MAX_CHANNELS ? (uint32_t)index : 0;
}

int channel_fetch_doorbell(uint32_t channel)
{
	struct control_message request = { .op = CONTROL_DOORBELL, .id = channel };
	struct fd_list received = { 0 };

	if (likely(channel_doorbell(channel) >= 0))
		return channel_doorbell(channel);
	process_lock();
	if (!session.lost && !in_vfork_child() && own_has_room()) {
		doorbells[channel].movable = true;
		own_spend_reserve();
		if (session_request(&request, -1, &received) >= 0 && received.count)
			own_adopt(&doorbells[channel], received.fds[0]);
		session_keep_reserve();
	}
	process_unlock();
	return channel_doorbell(channel);
}

void channel_drain(uint32_t channel)
{
	char rings[256];

	own_transfer(SYS_read, &doorbells[channel], rings, sizeof(rings));
	idle_keep_monitor();
}

void channel_wake(uint32_t channel, enum channel_sleep how)
{
	if (how != CHANNEL_ON_DOORBELL)
		sys(SYS_futex, sleepers_futex(session.arena, channel, how), FUTEX_WAKE, INT_MAX);
	else if (own_transfer(SYS_write, &doorbells[channel], "", 1) == -EBADF)
		session_tell(CONTROL_RING, channel, 0);
}

static void wake(void *context UNUSED, uint32_t channel, enum channel_sleep how)
{
	channel_wake(channel, how);
}

void channel_ring(uint32_t channel)
{
	uint32_t how = atomic_exchange(&channel_at(channel)->sleep, CHANNEL_AWAKE);

	if (how)
		channel_wake(channel, how);
}

void channel_watch(uint32_t channel, uint32_t endpoint)
{
	_Atomic uint64_t *word = watcher_word(session.arena, endpoint, channel / 64);

	if (load_relaxed(word) & bit_of(channel))
		return;
	if (channel >= 64)
		atomic_fetch_or(&session.arena->endpoints[endpoint].watcher_words,
				bit_of(channel / 64));
	atomic_fetch_or(word, bit_of(channel));
	/* Pairs with the fence in endpoint_notify(). */
	full_fence();
}

void channel_unwatch(uint32_t channel, uint32_t endpoint)
{
	atomic_fetch_and(watcher_word(session.arena, endpoint, channel / 64), ~bit_of(channel));
}

void channel_mark(uint32_t channel, uint32_t endpoint)
{
	channel_notify(session.arena, channel, endpoint, wake, NULL);
}

void channels_notify(uint32_t endpoint)
{
	/* As in endpoint_notify(). A watcher may be a channel of another process. */
	full_fence();
	if (endpoint_disarm(&session.arena->endpoints[endpoint]))
		channel_wake(endpoint, CHANNEL_ON_ENDPOINT);
	for_each_watcher(channel, session.arena, endpoint) {
		if (channel_reach(channel))
			channel_mark(channel, endpoint);
		else
			session_tell(CONTROL_REVIEW, endpoint, 0);
	}
}

void channels_show_doorbells(void)
{
	for (uint32_t word = 0; word < WORDS; word++) {
		for_each_bit(bit, load_relaxed(&session.holder->channels[word])) {
			struct control_message request = { .op = CONTROL_DOORBELL,
							   .id = word * 64 + bit };
			uint32_t channel = request.id;

			if (own_fd(&doorbells[channel]) < 0)
				continue;
			session_request(&request, own_fd(&doorbells[channel]), NULL);
			if (ready_list_is_pending(channel))
				channel_wake(channel, CHANNEL_ON_DOORBELL);
		}
	}
}

void channels_inherit(void)
{
	for (uint32_t channel = 0; channel < MAX_CHANNELS; channel++) {
		if (!(load_relaxed(&session.holder->channels[channel / 64]) & bit_of(channel)))
			own_close(&doorbells[channel]);
	}
	for (uint32_t word = 0; word < WORDS; word++)
		store_relaxed(&idle[word], 0);
	idle_after_fork_in_child();
}
