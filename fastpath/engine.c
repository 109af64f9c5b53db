#include "fastpath/engine.h"

#include "fastpath/tcp/visit.h"

/* A program that has been quiet for this long must ring to be served. */
#define POLL_TIME (2 * MILLISECOND)

/* The most bursts for which an answer is held. */
#define MOST_HELD_ROUNDS 8

void engine_init(struct engine *engine, struct core *core, const struct engine_io *io)
{
	engine->io = io;
	engine->core = core;
	engine->stats = &core->fast_stats;
}

static void serve_flow(struct engine *engine, uint32_t id, bool by_timer)
{
	struct flow *flow = &engine->core->flows[id];
	struct visit visit;

	spin_lock(&flow->lock, LOCK_FAST);
	if (!visit_begin(&visit, engine, flow))
		return;
	sendq_refresh(&visit);
	recvq_reclaim(&visit);
	if (flow_has(flow, FLOW_LOCAL)) {
		local_exchange(&visit);
	} else {
		if (unlikely(by_timer) && flow_has(flow, FLOW_ACTIVE))
			recovery_on_time(&visit);
		tcp_consider_window_update(&visit);
		tcp_output(&visit);
	}
	visit_end(&visit);
}

void engine_poll_program(struct engine *engine, uint32_t program)
{
	struct tenant *tenant = &engine->tenants[program];

	tenant->active_at = engine->now;
	if (likely(tenant->polled) || !tenant->arena)
		return;
	tenant->polled = true;
	engine->polled[engine->polled_count++] = (uint16_t)program;
	store_relaxed(&tenant->arena->to_fast.armed, 0);
}

static void stop_polling(struct engine *engine, uint32_t index)
{
	engine->tenants[engine->polled[index]].polled = false;
	engine->polled[index] = engine->polled[--engine->polled_count];
}

void engine_forget_program(struct engine *engine, uint32_t program)
{
	for (uint32_t i = engine->polled_count; i--;) {
		if (engine->polled[i] == program)
			stop_polling(engine, i);
	}
	for (uint32_t i = engine->wake_count; i--;) {
		if (engine->wakes[i].program == program)
			engine->wakes[i] = engine->wakes[--engine->wake_count];
	}
}

static bool rest_program(struct engine *engine, uint32_t index)
{
	struct mailbox *mailbox = &engine->tenants[engine->polled[index]].arena->to_fast;

	if (!mailbox_arm(mailbox)) {
		store_relaxed(&mailbox->armed, 0);
		return false;
	}
	stop_polling(engine, index);
	return true;
}

static bool serve_programs(struct engine *engine)
{
	bool worked = false;

	for (uint32_t i = 0; i < engine->polled_count; i++) {
		uint32_t program = engine->polled[i], endpoint;
		struct tenant *tenant = &engine->tenants[program];
		struct bitset_scan scan = { 0 };

		if (!bitset_pending(&tenant->arena->to_fast.endpoints)) {
			if (engine->now - tenant->active_at > POLL_TIME)
				rest_program(engine, i);
			continue;
		}
		tenant->active_at = engine->now;
		worked = true;
		while (bitset_next(&tenant->arena->to_fast.endpoints, &scan, &endpoint)) {
			_Atomic uint32_t *flow_of = engine->core->ledgers[program].flow_of;

			serve_flow(engine, load_acquire(&flow_of[endpoint % MAX_ENDPOINTS]), false);
		}
	}
	return worked;
}

static bool send_outgoing(struct engine *engine)
{
	struct ring *ring = &engine->core->outgoing;
	struct ring_slot *slot;
	struct tx_frame *frame;
	uint32_t sent = 0;

	for (; sent < 2 * BURST && (slot = ring_peek(ring)) && (frame = tx_reserve(engine));
	     sent++) {
		memcpy(frame->bytes, slot->frame, slot->length);
		frame->length = slot->length;
		frame->partial_checksum = false;
		engine->tx.count++;
		ring_pop(ring);
	}
	return sent;
}

/* Returns whether the flow stays on the list. */
static bool age_ack(struct engine *engine, struct flow *flow)
{
	struct visit visit;
	bool stays;

	spin_lock(&flow->lock, LOCK_FAST);
	if (!visit_begin(&visit, engine, flow))
		return false;
	if (flow_has(flow, FLOW_ACK_AGED))
		tcp_send_ack(&visit);
	visit.notify |= flow_has(flow, FLOW_UNANNOUNCED);
	stays = flow_has(flow, FLOW_ACK_OWED);
	flow->flags = stays ? flow->flags | FLOW_ACK_AGED : flow->flags & ~FLOW_ACK_LISTED;
	visit_end(&visit);
	return stays;
}

static void send_delayed_acks(struct engine *engine)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < engine->delayed_count; i++) {
		if (age_ack(engine, &engine->core->flows[engine->delayed[i]]))
			engine->delayed[kept++] = engine->delayed[i];
	}
	engine->delayed_count = kept;
	engine->next_ack_tick = engine->now + ACK_TICK;
}

/* One turn at most for each, so that frames are received in between. */
static bool serve_waiting(struct engine *engine)
{
	uint32_t last = engine->last_waiting, id = 0;

	while (engine->first_waiting && id != last && tx_reserve(engine)) {
		id = engine->turn = engine_next_turn(engine);
		serve_flow(engine, id, false);
		engine->turn = 0;
	}
	return id;
}

static void release_held(struct engine *engine)
{
	if (engine->behind && ++engine->held_rounds < MOST_HELD_ROUNDS)
		return;
	engine->behind = false;
	for (uint32_t i = 0; i < engine->held_count; i++)
		serve_flow(engine, engine->held[i], false);
	engine->held_count = engine->held_rounds = 0;
}

bool engine_serve(struct engine *engine)
{
	struct bitset_scan scan = { 0 };
	bool worked = send_outgoing(engine);
	uint32_t id;

	worked |= engine_replay(engine);
	worked |= serve_programs(engine);
	if (bitset_pending(&engine->core->kicks)) {
		while (bitset_next(&engine->core->kicks, &scan, &id))
			serve_flow(engine, id, false);
		worked = true;
	}
	if (unlikely(engine->first_waiting))
		worked |= serve_waiting(engine);
	while ((id = wheel_take(&engine->wheel, engine->now)))
		serve_flow(engine, id, true);
	if (engine->delayed_count && engine->now >= engine->next_ack_tick)
		send_delayed_acks(engine);
	if (engine->held_count) {
		release_held(engine);
		worked = true;
	}
	engine->behind = false;
	return worked;
}

void engine_flush(struct engine *engine)
{
	_Atomic uint32_t *state = &engine->core->slow_state;
	uint32_t wake_from = engine->slow_path_needed == URGENT ? SLOW_TICKING : SLOW_ASLEEP;

	if (engine->tx.count)
		engine->io->flush(engine);
	if (notices_waiting(&engine->notices) && !engine->rations_notices)
		engine_announce(engine, MAX_NOTICES);
	if (!engine->held_count)
		engine_wake(engine);
	if (likely(engine->slow_path_needed == NOT_NEEDED))
		return;
	engine->slow_path_needed = NOT_NEEDED;
	/* The slow path stores its state and then looks for work. One of us sees the other. */
	full_fence();
	if (atomic_load(state) >= wake_from && atomic_exchange(state, SLOW_AWAKE) != SLOW_AWAKE)
		engine->io->wake_slow_path(engine);
}

bool engine_prepare_sleep(struct engine *engine)
{
	struct core *core = engine->core;

	while (engine->polled_count) {
		if (!rest_program(engine, engine->polled_count - 1))
			return false;
	}
	/* The slow path queues work and then reads this. One of us sees the other. */
	atomic_store(&core->fast_asleep, 1);
	full_fence();
	if (!ring_peek(&core->replays) && !bitset_pending(&core->kicks) &&
	    (!engine->tx.room || (!engine->first_waiting && !ring_peek(&core->outgoing))))
		return true;
	engine_woke(engine);
	return false;
}

void engine_woke(struct engine *engine)
{
	store_relaxed(&engine->core->fast_asleep, 0);
}

uint64_t engine_deadline(const struct engine *engine)
{
	return min_of(wheel_deadline(&engine->wheel),
		      engine->delayed_count ? engine->next_ack_tick : NEVER);
}
