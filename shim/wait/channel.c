#include "shim/wait/channel.h"

#include <limits.h>
#include <linux/futex.h>

#include "shim/wait/ready_list.h"

#define WORDS (MAX_CHANNELS / 64)

static struct own_fd doorbells[MAX_CHANNELS] SPARSE;
static _Atomic uint64_t idle[WORDS];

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
	/* As in endpoint_notify(). A watcher may be a channel of another process. */
	full_fence();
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

/* The ready list that a channel feeds (ready_list.h). */

/* In an entry of the channel's log of arrivals: the endpoint has lost its place. */
#define WITHDRAWN BITSET_IDS

#define ENDPOINT_WORDS (MAX_ENDPOINTS / 64)

static bool is_queued(struct ready_list *list, uint32_t id)
{
	return load_relaxed(&list->queued[id / 64]) & bit_of(id);
}

static void set_queued(struct ready_list *list, uint32_t id, bool queued)
{
	uint64_t others = load_relaxed(&list->queued[id / 64]) & ~bit_of(id);

	store_relaxed(&list->queued[id / 64], queued ? others | bit_of(id) : others);
}

static void push(struct ready_list *list, uint32_t id)
{
	list->queue[list->tail++ % READY_MAX] = id;
	set_queued(list, id, true);
}

static void add(struct ready_list *list, uint32_t id)
{
	if (is_queued(list, id))
		return;
	/* Nothing overtakes the endpoints that wait for room, or they could starve. */
	if (likely(!list->overflow_count && list->tail - list->head < READY_MAX)) {
		push(list, id);
	} else if (!(list->overflow[id / 64] & bit_of(id))) {
		list->overflow[id / 64] |= bit_of(id);
		list->overflow_count++;
	}
}

uint32_t ready_list_pop(struct ready_list *list)
{
	uint32_t id = ready_at(list, list->head++);

	set_queued(list, id, false);
	return id;
}

void ready_list_requeue(uint32_t channel, uint32_t id)
{
	struct ready_list *list = ready_list_of(channel);

	/* A scan refills the queue from the overflow, and must not meet an endpoint twice. */
	if (unlikely(list->overflowed))
		bitset_add(&channel_at(channel)->changed, id);
	else
		push(list, id);
}

bool ready_list_refill(struct ready_list *list)
{
	if (likely(!list->overflow_count))
		return false;
	while (list->overflow_count && list->tail - list->head + 64 <= READY_MAX) {
		uint32_t word = list->overflow_turn++ % ENDPOINT_WORDS;

		for_each_bit(bit, list->overflow[word]) {
			push(list, word * 64 + (uint32_t)bit);
			list->overflow_count--;
		}
		if (list->overflow[word])
			list->overflow[word] = 0;
	}
	return true;
}

void ready_list_withdraw(uint32_t channel, uint32_t id)
{
	struct channel *marks = channel_at(channel);

	if (likely(!bitset_has(&marks->changed, id) && !is_queued(ready_list_of(channel), id)))
		return;
	bitset_remove(&marks->changed, id);
	arrivals_append(&marks->order, id | WITHDRAWN);
}

COLD static void drop(struct ready_list *list, uint32_t id)
{
	for (uint32_t at = list->head; at != list->tail && is_queued(list, id); at++) {
		if (ready_at(list, at) == id) {
			list->queue[at % READY_MAX] = 0;
			set_queued(list, id, false);
		}
	}
}

static void take_marks(struct ready_list *list, struct channel *marks)
{
	struct arrivals_scan scan = { 0 };
	bool withdrawals = false;
	uint32_t entry;

	while (arrivals_step(&marks->order, &marks->changed, &scan)) {
		while (arrivals_next(&marks->order, &marks->changed, &scan, &entry)) {
			uint32_t id = entry % MAX_ENDPOINTS;

			if (likely(!(entry & WITHDRAWN))) {
				add(list, id);
				continue;
			}
			/*
			 * The log is only a hint, so the endpoint is still looked at. It comes
			 * last, unless a later entry gives it a place.
			 */
			drop(list, id);
			bitset_add(&marks->changed, id);
			withdrawals = true;
		}
		if (unlikely(withdrawals))
			scan.next = 0;
		withdrawals = false;
	}
}

/* A process has died in the middle of a scan. Any endpoint that is in use may have been ready. */
COLD static void rebuild(struct ready_list *list)
{
	uint32_t slots = arena_reach_holders();

	list->head = list->tail = list->overflow_count = 0;
	for (uint32_t word = 0; word < ENDPOINT_WORDS; word++) {
		size_t offset = offsetof(struct holder, endpoints[word]);

		store_relaxed(&list->queued[word], 0);
		list->overflow[word] = slots ? arena_held_word_below(session.arena, slots, offset)
					     : load_relaxed(&session.holder->endpoints[word]);
		list->overflow_count += (uint32_t)__builtin_popcountll(list->overflow[word]);
	}
}

bool ready_list_is_pending(uint32_t channel)
{
	struct shared_channel *state = channel_state(channel);

	/* A scan sets the flag before it takes a mark, so the marks are read first. */
	return bitset_pending(&channel_at(channel)->changed) || atomic_load(&state->listed);
}

void ready_list_begin(uint32_t channel)
{
	struct shared_channel *state = channel_state(channel);
	struct ready_list *list = ready_list_of(channel);

	shared_lock(&state->lock);
	store_relaxed(&state->listed, true);
	if (unlikely(state->scanning))
		rebuild(list);
	state->scanning = true;
	atomic_signal_fence(memory_order_seq_cst);
	take_marks(list, channel_at(channel));
	list->overflowed = list->overflow_count;
}

void ready_list_end(uint32_t channel)
{
	struct shared_channel *state = channel_state(channel);
	struct ready_list *list = ready_list_of(channel);
	bool empty = list->head == list->tail;

	/* A set that is seldom busy then stays within the queue's first page. */
	if (empty)
		list->head = list->tail = 0;
	store_release(&state->listed, !empty || list->overflow_count);
	state->scanning = false;
	shared_unlock(&state->lock);
}
