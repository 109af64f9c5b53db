#include "shim/wait/channel.h"

#include <limits.h>
#include <linux/futex.h>

#define WORDS (MAX_CHANNELS / 64)

static struct own_fd doorbells[MAX_CHANNELS] SPARSE;
static _Atomic uint64_t idle[WORDS];

uint32_t channel_create(void)
{
	/* Slot 0 never lets go, so most channels are kept out of its reach. */
	uint32_t words = session.lost ? WORDS / 4 : WORDS, channel = 0;

	if (session.lost && session.forsaken)
		return 0;
	shared_lock(&shared()->pool_lock);
	for (uint32_t word = 0; word < words && !channel; word++) {
		uint64_t taken =
			arena_held_word(session.arena, offsetof(struct holder, channels[word]));

		taken |= !word;
		if (~taken)
			channel = word * 64 + (uint32_t)__builtin_ctzll(~taken);
	}
	if (channel) {
		struct shared_channel *state = channel_state(channel);

		atomic_fetch_or(&session.holder->channels[channel / 64], bit_of(channel));
		if (session.token == UNKNOWN_TOKEN)
			atomic_fetch_or(&session.arena->holders[0].channels[channel / 64],
					bit_of(channel));
		atomic_fetch_add(&state->generation, 1);
		store_relaxed(&state->sleepers, 0);
		store_relaxed(&state->nested, false);
		store_relaxed(&channel_at(channel)->sleep, CHANNEL_AWAKE);
	}
	shared_unlock(&shared()->pool_lock);
	return channel;
}

void channel_destroy(uint32_t channel)
{
	own_close(&doorbells[channel]);
	atomic_fetch_and(&session.holder->channels[channel / 64], ~bit_of(channel));
}

uint32_t channel_borrow(void)
{
	uint32_t channel;

	for (uint32_t word = 0; word < WORDS; word++) {
		for_each_bit(bit, load_relaxed(&idle[word])) {
			if (atomic_fetch_and(&idle[word], ~bit_of(bit)) & bit_of(bit))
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
	atomic_fetch_or(&idle[channel / 64], bit_of(channel));
}

int channel_doorbell(uint32_t channel)
{
	if (own_fd(&doorbells[channel]) < 0) {
		struct control_message request = { .op = CONTROL_DOORBELL, .id = channel };
		struct fd_list received = { 0 };

		process_lock();
		if (!in_vfork_child() && session_request(&request, -1, &received) >= 0 &&
		    received.count)
			own_adopt(&doorbells[channel], received.fds[0]);
		process_unlock();
	}
	return own_fd(&doorbells[channel]);
}

void channel_drain(uint32_t channel)
{
	char rings[256];

	sys(SYS_read, own_fd(&doorbells[channel]), rings, sizeof(rings));
}

static void wake(void *context UNUSED, uint32_t channel, enum channel_sleep how)
{
	int doorbell = own_fd(&doorbells[channel]);

	if (how == CHANNEL_ON_FUTEX)
		sys(SYS_futex, &channel_at(channel)->sleep, FUTEX_WAKE, INT_MAX);
	else if (doorbell >= 0)
		sys(SYS_write, doorbell, "", 1);
	else
		session_tell(CONTROL_RING, channel, 0);
}

void channel_ring(uint32_t channel)
{
	uint32_t how = atomic_exchange(&channel_at(channel)->sleep, CHANNEL_AWAKE);

	if (how)
		wake(NULL, channel, how);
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
	endpoint_notify(session.arena, endpoint, wake, NULL);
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
			if (bitset_pending(&channel_at(channel)->changed))
				wake(NULL, channel, CHANNEL_ON_DOORBELL);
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
}
