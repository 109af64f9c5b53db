#include "shim/socket/wait/ready_list.h"

/* A flag in an entry of the ready set's log of arrivals: the endpoint has lost its place. */
#define WITHDRAWN BITSET_IDS

#define WORDS (MAX_ENDPOINTS / 64)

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

	assert_holds(RANK_READY_SET);
	set_queued(list, id, false);
	return id;
}

void ready_list_requeue(uint32_t ready_set, uint32_t id)
{
	struct ready_list *list = ready_list_of(ready_set);

	assert_holds(RANK_READY_SET);
	/*
	 * A scan with an overflow refills the queue, and must not meet an endpoint twice. So the
	 * endpoint goes back into the ready set, for the next scan.
	 */
	if (unlikely(list->overflowed))
		bitset_add(&ready_set_at(ready_set)->changed, id);
	else
		push(list, id);
}

bool ready_list_refill(struct ready_list *list)
{
	assert_holds(RANK_READY_SET);
	if (likely(!list->overflow_count))
		return false;
	while (list->overflow_count && list->tail - list->head + 64 <= READY_MAX) {
		uint32_t word = list->overflow_turn++ % WORDS;

		for_each_bit(bit, list->overflow[word]) {
			push(list, word * 64 + (uint32_t)bit);
			list->overflow_count--;
		}
		if (list->overflow[word])
			list->overflow[word] = 0;
	}
	return true;
}

void ready_list_withdraw(uint32_t ready_set, uint32_t id)
{
	struct ready_set *changes = ready_set_at(ready_set);

	if (likely(!bitset_has(&changes->changed, id) && !is_queued(ready_list_of(ready_set), id)))
		return;
	bitset_remove(&changes->changed, id);
	arrivals_append(&changes->order, id | WITHDRAWN);
}

static void drop(struct ready_list *list, uint32_t id)
{
	for (uint32_t at = list->head; at != list->tail && is_queued(list, id); at++) {
		if (ready_at(list, at) == id) {
			list->queue[at % READY_MAX] = 0;
			set_queued(list, id, false);
		}
	}
	/*
	 * Skip withdrawn entries at the head. That keeps the search short for a program that adds
	 * each ready socket anew, since it withdraws them in the queue's order.
	 */
	while (list->head != list->tail && !ready_at(list, list->head))
		list->head++;
}

/* Moves the ready set's changed endpoints to the list, in their order of arrival. */
static void take_changes(struct ready_list *list, struct ready_set *changes)
{
	struct arrivals_scan scan = { 0 };
	bool withdrawals = false;
	uint32_t entry;

	while (arrivals_step(&changes->order, &changes->changed, &scan)) {
		while (arrivals_next(&changes->order, &changes->changed, &scan, &entry)) {
			uint32_t id = entry % MAX_ENDPOINTS;

			if (likely(!(entry & WITHDRAWN))) {
				add(list, id);
				continue;
			}
			/*
			 * The log is only a hint, so the next pass still lists the endpoint. It
			 * comes last, unless a later entry gives it a place.
			 */
			drop(list, id);
			bitset_add(&changes->changed, id);
			withdrawals = true;
		}
		if (unlikely(withdrawals))
			scan.next = 0;
		withdrawals = false;
	}
}

/*
 * Lists every endpoint that is in use. A process has died in the middle of a scan, so any of them
 * may have been ready.
 */
COLD static void rebuild(struct ready_list *list)
{
	uint32_t slots = arena_reach_holders();

	list->head = list->tail = list->overflow_count = 0;
	for (uint32_t word = 0; word < WORDS; word++) {
		size_t offset = offsetof(struct holder, endpoints[word]);

		store_relaxed(&list->queued[word], 0);
		list->overflow[word] = slots ? arena_held_word_below(session.arena, slots, offset)
					     : load_relaxed(&session.holder->endpoints[word]);
		list->overflow_count += (uint32_t)__builtin_popcountll(list->overflow[word]);
	}
}

bool ready_list_is_pending(uint32_t ready_set)
{
	struct shared_ready_set *state = ready_set_state(ready_set);

	/* A scan sets `listed` before it takes a change, so read the changes first. */
	return bitset_pending(&ready_set_at(ready_set)->changed) || atomic_load(&state->listed);
}

void ready_list_begin(uint32_t ready_set)
{
	struct shared_ready_set *state = ready_set_state(ready_set);
	struct ready_list *list = ready_list_of(ready_set);

	shared_lock(&state->lock, RANK_READY_SET);
	store_relaxed(&state->listed, true);
	if (unlikely(state->scanning))
		rebuild(list);
	state->scanning = true;
	atomic_signal_fence(memory_order_seq_cst);
	take_changes(list, ready_set_at(ready_set));
	list->overflowed = list->overflow_count;
}

void ready_list_end(uint32_t ready_set)
{
	struct shared_ready_set *state = ready_set_state(ready_set);
	struct ready_list *list = ready_list_of(ready_set);
	bool empty = list->head == list->tail;

	/* Rewind, so that a set that is seldom busy touches only the queue's first page. */
	if (empty)
		list->head = list->tail = 0;
	store_release(&state->listed, !empty || list->overflow_count);
	state->scanning = false;
	shared_unlock(&state->lock);
}
