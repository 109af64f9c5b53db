/*
 * One core's round: serves mailboxes, kicks and timers, flushes the output, and prepares to sleep.
 */
#include "fastpath/engine/engine.h"

#include "fastpath/engine/flow_steering.h"
#include "fastpath/engine/tcp/flow_ctx.h"

/* A program that has been quiet for this long is no longer polled, and must ring its doorbell. */
#define POLL_TIME (2 * MILLISECOND)

/* The most rounds for which a flow's output is held (see engine.behind). */
#define MOST_HELD_ROUNDS 8

/*
 * After this many endpoints of one mailbox, the other programs and the network device are served.
 */
#define PENDING_PER_ROUND 4096u

void engine_init(struct engine *engine, struct daemon_shm *shm, const struct engine_io *io)
{
	engine->io = io;
	engine->shm = shm;
	engine->cores = 1;
	engine->tx.capacity = FRAME_MAX;
	engine->own = &shm->fast[0];
	engine->stats = &engine->own->stats;
	engine->replays = &shm->replays;
}

FLATTEN static void serve_flow(struct engine *engine, uint32_t id, bool by_timer)
{
	struct flow *flow = &engine->shm->flows[id];
	uint32_t home = flow_steering_home(engine, id);
	struct flow_ctx ctx;

	if (unlikely(home != engine->index)) {
		flow_steering_pass(engine, home, id, by_timer);
		return;
	}
	flow_lock(flow, LOCK_FAST);
	if (!flow_ctx_begin(&ctx, engine, flow))
		return;
	sendq_refresh(&ctx);
	recvq_reclaim(&ctx);
	if (unlikely(by_timer) && flow_has(flow, FLOW_ACTIVE))
		recovery_on_time(&ctx);
	tcp_consider_window_update(&ctx);
	tcp_output(&ctx);
	flow_ctx_end(&ctx);
}

void engine_poll_program(struct engine *engine, uint32_t program)
{
	struct engine_program *state = &engine->programs[program];

	state->active_at = engine->now;
	if (likely(state->polled) || !state->arena)
		return;
	state->polled = true;
	engine->polled[engine->polled_count++] = (uint16_t)program;
	store_relaxed(&state->arena->to_fast[engine->index].armed, 0);
}

void engine_defer_work(struct engine *engine, uint32_t program)
{
	engine->programs[program].has_deferred_work = true;
	engine_poll_program(engine, program);
}

static void stop_polling(struct engine *engine, uint32_t index)
{
	engine->programs[engine->polled[index]].polled = false;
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
	engine->programs[program] =
		(struct engine_program){ .arena = engine->programs[program].arena };
}

static bool try_stop_polling(struct engine *engine, uint32_t index)
{
	struct engine_program *state = &engine->programs[engine->polled[index]];
	struct mailbox *mailbox = &state->arena->to_fast[engine->index];

	if (state->has_deferred_work || !mailbox_arm(mailbox)) {
		store_relaxed(&mailbox->armed, 0);
		return false;
	}
	stop_polling(engine, index);
	return true;
}

static void serve_flows(struct engine *engine, const uint32_t *ids, uint32_t count)
{
	engine_prefetch(engine, ids, count);
	for (uint32_t i = 0; i < count; i++)
		serve_flow(engine, ids[i], false);
}

/*
 * Serves a program's endpoints in the order in which it posted them. Those whose order is not known
 * are served from id @first on. Returns where the next round should begin, or 0 at the end.
 */
static uint32_t serve_pending(struct engine *engine, uint32_t program, uint32_t index,
			      uint32_t first)
{
	struct arena *arena = engine->programs[program].arena;
	struct mailbox *mailbox = &arena->to_fast[index];
	_Atomic uint32_t *flow_of = engine->shm->rx_allocators[program].flow_of;
	struct arrivals_scan scan = { .next = first };
	uint32_t ids[BURST], count = 0, taken = 0, endpoint;

	while (taken < PENDING_PER_ROUND &&
	       arrivals_step(&mailbox->order, &mailbox->endpoints, &scan)) {
		while (arrivals_next(&mailbox->order, &mailbox->endpoints, &scan, &endpoint)) {
			uint32_t id = ids[count] = load_acquire(&flow_of[endpoint % MAX_ENDPOINTS]);
			uint32_t home = flow_steering_home(engine, id);

			if (unlikely(home != index))
				store_relaxed(&arena->core_of[endpoint % MAX_ENDPOINTS],
					      (uint8_t)home);
			count += id != 0;
			taken++;
			if (count == BURST) {
				serve_flows(engine, ids, count);
				count = 0;
			}
		}
	}
	serve_flows(engine, ids, count);
	return taken < PENDING_PER_ROUND ? 0 : scan.next % BITSET_IDS;
}

void engine_serve_inactive_mailboxes(struct engine *engine, uint32_t program)
{
	struct arena *arena = engine->programs[program].arena;

	/*
	 * Arm each mailbox before reading it. One whole pass is then enough, since the program
	 * rings its doorbell for whatever it posts later.
	 */
	for (uint32_t index = engine->cores; arena && index < engine->shm->cores_used; index++) {
		bool gathered;

		if (mailbox_arm(&arena->to_fast[index]))
			continue;
		gathered = mailbox_gather(&arena->to_fast[index], &(uint8_t){ 0 });
		if (serve_pending(engine, program, index, 0) || !gathered) {
			engine_defer_work(engine, program);
			return;
		}
	}
	if (arena && unlikely(bitset_pending(&engine->shm->rx_allocators[program].deferred_events)))
		engine_defer_work(engine, program);
}

COLD static void do_deferred_work(struct engine *engine, uint32_t program)
{
	engine->programs[program].has_deferred_work = false;
	engine_deliver_deferred(engine, program);
	if (!engine->index)
		engine_serve_inactive_mailboxes(engine, program);
}

void engine_on_doorbell(struct engine *engine, uint32_t program)
{
	engine_poll_program(engine, program);
	if (!engine->index)
		engine_serve_inactive_mailboxes(engine, program);
}

static bool serve_programs(struct engine *engine)
{
	bool worked = false;

	for (uint32_t i = 0; i < engine->polled_count; i++) {
		uint32_t program = engine->polled[i];
		struct engine_program *state = &engine->programs[program];
		struct mailbox *mailbox = &state->arena->to_fast[engine->index];

		if (unlikely(state->has_deferred_work)) {
			do_deferred_work(engine, program);
			worked = true;
		}
		if (!mailbox_pending(mailbox)) {
			if (engine->now - state->active_at > POLL_TIME)
				try_stop_polling(engine, i);
			continue;
		}
		state->active_at = engine->now;
		worked = true;
		mailbox_gather(mailbox, &state->first_lane);
		state->first_pending =
			serve_pending(engine, program, engine->index, state->first_pending);
	}
	return worked;
}

static bool send_outgoing(struct engine *engine)
{
	struct ring *ring = &engine->shm->outgoing;
	struct ring_slot *slot;
	struct tx_frame *frame;
	uint32_t sent = 0;

	for (; sent < 2 * BURST && (slot = ring_peek(ring)) &&
	       (frame = tx_reserve(engine, slot->length));
	     sent++) {
		memcpy(frame->bytes, slot->frame, slot->length);
		frame->length = slot->length;
		frame->partial_checksum = false;
		frame->interface = slot->interface;
		frame->program = slot->program;
		engine->tx.count++;
		ring_pop(ring);
	}
	return sent;
}

/*
 * Serves one flow of the delayed-ACK list: sends an ACK that has waited a whole tick, and any
 * delayed event. Returns whether the flow stays on the list.
 */
static bool age_ack(struct engine *engine, uint32_t id)
{
	struct flow *flow = &engine->shm->flows[id];
	uint32_t home = flow_steering_home(engine, id);
	struct flow_ctx ctx;
	bool stays;

	flow_lock(flow, LOCK_FAST);
	if (!flow_ctx_begin(&ctx, engine, flow))
		return false;
	if (likely(home == engine->index) && flow_has(flow, FLOW_ACK_AGED))
		tcp_send_ack(&ctx);
	ctx.notify |= flow_has(flow, FLOW_NOTIFY_DELAYED);
	stays = flow_has(flow, FLOW_ACK_PENDING);
	if (unlikely(home != engine->index) && stays) {
		flow->flags |= FLOW_ACK_NOW;
		flow_steering_pass(engine, home, id, false);
		stays = false;
	}
	flow->flags = stays ? flow->flags | FLOW_ACK_AGED : flow->flags & ~FLOW_ACK_LISTED;
	flow_ctx_end(&ctx);
	return stays;
}

static void send_delayed_acks(struct engine *engine)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < engine->delayed_count; i++) {
		if (age_ack(engine, engine->delayed[i]))
			engine->delayed[kept++] = engine->delayed[i];
	}
	engine->delayed_count = kept;
	engine->next_ack_tick = engine->now + ACK_TICK;
}

/* Serves each flow of the transmit backlog at most once, so that frames are received in between. */
static bool serve_tx_backlog(struct engine *engine)
{
	uint32_t last = engine->tx_backlog_tail, id = 0;

	while (engine->tx_backlog_head && id != last && tx_reserve(engine, 0)) {
		id = engine->tx_backlog_serving = tx_backlog_pop(engine);
		serve_flow(engine, id, false);
		engine->tx_backlog_serving = 0;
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

static bool serve_set(struct engine *engine, struct bitset *set, bool by_timer)
{
	struct bitset_scan scan = { 0 };
	uint32_t id;

	if (likely(!bitset_pending(set)))
		return false;
	while (bitset_next(set, &scan, &id))
		serve_flow(engine, id, by_timer);
	return true;
}

bool engine_serve(struct engine *engine)
{
	bool first = !engine->index, worked = first && send_outgoing(engine);
	uint32_t id;

	if (unlikely(engine->cores > 1) && first)
		worked |= flow_steering_dispatch_replays(engine);
	worked |= engine_replay(engine);
	worked |= serve_programs(engine);
	worked |= first && serve_set(engine, &engine->shm->kicks, false);
	worked |= serve_set(engine, &engine->kicks, false);
	worked |= serve_set(engine, &engine->timers, true);
	if (unlikely(engine->tx_backlog_head))
		worked |= serve_tx_backlog(engine);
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

/* This core is no flow's home any more, so serve_flow() passes each flow to its new home. */
void engine_retire(struct engine *engine)
{
	uint32_t id;

	serve_set(engine, &engine->kicks, false);
	serve_set(engine, &engine->timers, true);
	while (engine->tx_backlog_head)
		serve_flow(engine, tx_backlog_pop(engine), false);
	while ((id = wheel_take(&engine->wheel, engine->now + WHEEL_SLOTS)))
		serve_flow(engine, id, true);
	send_delayed_acks(engine);
	engine->behind = false;
	release_held(engine);
	while (engine->polled_count)
		stop_polling(engine, 0);
	engine->batches_wakes = false;
	engine_flush(engine);
}

void engine_wake_cores(struct engine *engine)
{
	/*
	 * A core sets `asleep` and then looks for work, and we do the reverse. With this fence, one
	 * of the two sees the other's write.
	 */
	full_fence();
	for_each_bit(index, engine->cores_needed & ~bit_of(engine->index)) {
		_Atomic uint32_t *asleep = &engine->shm->fast[index].asleep;

		if (atomic_load(asleep) && atomic_exchange(asleep, 0))
			engine->io->wake_core(engine, (uint32_t)index);
	}
	engine->cores_needed = 0;
}

void engine_flush(struct engine *engine)
{
	_Atomic uint32_t *state = &engine->shm->slow_state;
	uint32_t wake_from = engine->slow_path_needed == URGENT ? SLOW_TICKING : SLOW_ASLEEP;

	if (unlikely(engine->cores_needed))
		engine_wake_cores(engine);
	if (engine->tx.count)
		engine_send(engine);
	if (events_queued(&engine->events) && !engine->batches_wakes)
		engine_deliver_events(engine, MAX_QUEUED_EVENTS);
	if (!engine->held_count)
		engine_wake(engine);
	if (likely(engine->slow_path_needed == NOT_NEEDED))
		return;
	engine->slow_path_needed = NOT_NEEDED;
	/*
	 * The slow path stores its state and then looks for work, and we do the reverse. With this
	 * fence, one of the two sees the other's write.
	 */
	full_fence();
	if (atomic_load(state) >= wake_from && atomic_exchange(state, SLOW_AWAKE) != SLOW_AWAKE)
		engine->io->wake_slow_path(engine);
}

static bool has_work(struct engine *engine)
{
	struct daemon_shm *shm = engine->shm;

	if (ring_peek(engine->replays) || bitset_pending(&engine->kicks) ||
	    bitset_pending(&engine->timers) || (engine->tx.room && engine->tx_backlog_head))
		return true;
	if (engine->index)
		return ring_peek(&engine->steering->inboxes[engine->index].frames);
	return ring_peek(&shm->replays) || bitset_pending(&shm->kicks) ||
	       (engine->tx.room && ring_peek(&shm->outgoing));
}

bool engine_prepare_sleep(struct engine *engine)
{
	while (engine->polled_count) {
		if (!try_stop_polling(engine, engine->polled_count - 1))
			return false;
	}
	/*
	 * Other threads queue work and then read `asleep`, and we do the reverse. With the fence,
	 * one of the two sees the other's write.
	 */
	atomic_store(&engine->own->asleep, 1);
	full_fence();
	if (!has_work(engine))
		return true;
	engine_woke(engine);
	return false;
}

void engine_woke(struct engine *engine)
{
	store_relaxed(&engine->own->asleep, 0);
}

uint64_t engine_deadline(const struct engine *engine)
{
	return min_of(wheel_deadline(&engine->wheel),
		      engine->delayed_count ? engine->next_ack_tick : NEVER);
}
