#include "fastpath/engine.h"

#include "fastpath/tcp/visit.h"

/* A program that has been quiet for this long must ring to be served. */
#define POLL_TIME (2 * MILLISECOND)

/* The slow path edits the chains while we walk them, so a walk could be led round in a circle. */
#define LONGEST_CHAIN 64

/* The most bursts for which an acknowledgement is held. */
#define MOST_HELD_ROUNDS 8

void engine_init(struct engine *engine, struct core *core, const struct engine_io *io)
{
	engine->io = io;
	engine->core = core;
	engine->stats = &core->fast_stats;
}

/* Takes no lock, so the caller checks again. A miss is put right by the slow path's replay. */
static struct flow *find_flow(struct core *core, uint32_t id, const struct tuple *tuple)
{
	for (int steps = 0; id && steps < LONGEST_CHAIN; steps++) {
		struct flow *flow = &core->flows[id];

		if (likely(flow_matches(flow, tuple)))
			return flow;
		id = load_acquire(&flow->hash_next);
	}
	return NULL;
}

static void forward(struct engine *engine, const struct rx_frame *frame)
{
	if (!ring_push(&engine->core->exceptions, frame->bytes, frame->length))
		stat_add(engine->stats, dropped_queue_full, 1);
	engine->slow_path_needed = URGENT;
}

static void end_run(struct visit *visit)
{
	if (!visit->flow)
		return;
	tcp_output(visit);
	visit_end(visit);
	visit->flow = NULL;
}

/* Segments in a row for one flow share a visit, and so one acknowledgement and one wake-up. */
static bool deliver(struct engine *engine, struct visit *visit, const struct segment *segment)
{
	const struct tuple *tuple = &segment->tuple;

	if (unlikely((segment->flags & (SEG_ACK | SEG_SYN | SEG_RST | SEG_URG)) != SEG_ACK))
		return false;
	if (!visit->flow || !flow_matches(visit->flow, tuple)) {
		struct core *core = engine->core;
		struct flow *flow = find_flow(core, load_acquire(flow_bucket(core, tuple)), tuple);

		end_run(visit);
		if (unlikely(!flow))
			return false;
		spin_lock(&flow->lock, LOCK_FAST);
		if (unlikely(!flow_matches(flow, tuple) || flow_has(flow, FLOW_LOCAL))) {
			spin_unlock(&flow->lock);
			return false;
		}
		if (unlikely(!visit_begin(visit, engine, flow))) {
			visit->flow = NULL;
			return false;
		}
		recvq_reclaim(visit);
	}
	if (likely(flow_has(visit->flow, FLOW_ACTIVE)))
		tcp_input(visit, segment);
	return true;
}

static bool replay(struct engine *engine)
{
	struct ring *ring = &engine->core->replays;
	struct visit visit = { .flow = NULL };
	struct ring_slot *slot;
	bool any = false;

	for (; (slot = ring_peek(ring)); ring_pop(ring), any = true) {
		struct segment segment;

		/* What fails now is dropped, or the two daemons could pass it to and fro. */
		if (wire_parse(slot->frame, slot->length, &engine->core->mac, CHECKSUM_VERIFIED,
			       &segment) != WIRE_TCP)
			continue;
		/* The kernel would not take the connection, so urgent data stays in line. */
		segment.flags &= ~SEG_URG;
		deliver(engine, &visit, &segment);
	}
	end_run(&visit);
	return any;
}

void engine_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count)
{
	struct segment segments[BURST];
	enum wire_verdict verdicts[BURST];
	struct visit visit = { .flow = NULL };

	/* Replayed segments are older than these. */
	replay(engine);
	stat_add(engine->stats, rx_packets, count);
	engine->behind = count == BURST;
	for (uint32_t i = 0; i < count; i++) {
		verdicts[i] = wire_parse(frames[i].bytes, frames[i].length, &engine->core->mac,
					 frames[i].checksum, &segments[i]);
		if (likely(verdicts[i] == WIRE_TCP))
			__builtin_prefetch(flow_bucket(engine->core, &segments[i].tuple));
	}
	for (uint32_t i = 0; i < count; i++) {
		if (unlikely(verdicts[i] == WIRE_MALFORMED))
			stat_add(engine->stats, dropped_malformed, 1);
		else if (unlikely(verdicts[i] == WIRE_BAD_CHECKSUM))
			stat_add(engine->stats, dropped_checksum, 1);
		else if (unlikely(verdicts[i] == WIRE_OTHER ||
				  !deliver(engine, &visit, &segments[i])))
			forward(engine, &frames[i]);
	}
	end_run(&visit);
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

static void release_held_acks(struct engine *engine)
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

	worked |= replay(engine);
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
		release_held_acks(engine);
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
