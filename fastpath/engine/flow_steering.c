#include "fastpath/engine/flow_steering.h"

void flow_steering_join(struct flow_steering *steering, struct engine *engine)
{
	engine->steering = steering;
	engine->index = steering->engine_count++;
	engine->own = &engine->shm->fast[engine->index];
	engine->stats = &engine->own->stats;
	if (engine->index)
		engine->replays = &steering->inboxes[engine->index].replays;
	steering->engines[engine->index] = engine;
}

uint32_t flow_steering_queues(const struct engine *engine)
{
	uint32_t queues = 0;

	for (uint32_t queue = 0; queue < engine->steering->queues; queue++) {
		if ((engine->by_queue ? queue % engine->cores : 0) == engine->index)
			queues |= 1u << queue;
	}
	return queues;
}

static bool steers_in_software(const struct engine *engine)
{
	return unlikely(engine->cores > 1) && !engine->by_queue;
}

void flow_steering_pass(struct engine *engine, uint32_t home, uint32_t id, bool by_timer)
{
	struct engine *other = engine->steering->engines[home];

	bitset_add(by_timer ? &other->timers : &other->kicks, id);
	engine->cores_needed |= 1u << home;
	stat_add(engine->stats, core_passes, 1);
}

/* Parses a frame without checking its checksum. The core that reads the payload does that. */
static bool find_tuple(const struct daemon_shm *shm, const uint8_t *frame, uint32_t length,
		       struct segment *segment)
{
	return wire_parse(frame, length, shm_receiving_mac(shm), CHECKSUM_VERIFIED, segment) ==
	       WIRE_TCP;
}

/* Records the receive queue of a SYN. acceld derives the new flow's home from it. */
static void note_queue(const struct engine *engine, const struct segment *segment)
{
	if (unlikely(segment->flags & SEG_SYN))
		store_relaxed(queue_hint(engine->shm, tuple_hash(engine->shm, &segment->tuple)),
			      (uint8_t)engine->rx_queue);
}

bool flow_steering_forward(struct engine *engine, const struct rx_frame *frame)
{
	struct daemon_shm *shm = engine->shm;
	struct flow_steering *steering = engine->steering;
	struct segment segment;
	bool queued;

	if (steering && steering->queues > 1 && !steers_in_software(engine) &&
	    find_tuple(shm, frame->bytes, frame->length, &segment))
		note_queue(engine, &segment);
	if (!steering || engine->cores == 1)
		return ring_push_on(&shm->exceptions, frame->interface, frame->bytes,
				    frame->length);
	spin_lock(&steering->exceptions_lock, RANK_EXCEPTION_RING, LOCK_FAST);
	queued = ring_push_on(&shm->exceptions, frame->interface, frame->bytes, frame->length);
	spin_unlock(&steering->exceptions_lock);
	return queued;
}

void flow_steering_follow(struct engine *engine, const struct flow *flow)
{
	uint32_t id = flow_id(engine->shm, flow), home = flow_steering_home(engine, id);
	_Atomic uint16_t *entry = &engine->shm->homes[id];

	if (likely(home == engine->index))
		return;
	store_relaxed(entry, home_with_queue(load_relaxed(entry), engine->rx_queue));
	/* Catch up with the former home's clock, so that no time in the flow lies in our future. */
	engine->now = max_of(engine->now, __atomic_load_n(&engine->steering->engines[home]->now,
							  __ATOMIC_RELAXED));
	stat_add(engine->stats, core_follows, 1);
}

static uint32_t home_of_frame(const struct engine *engine, const uint8_t *frame, uint32_t length)
{
	struct segment segment;

	if (!find_tuple(engine->shm, frame, length, &segment))
		return 0;
	note_queue(engine, &segment);
	return home_core(tuple_home(engine->shm, &segment.tuple), engine->by_queue, engine->cores);
}

bool flow_steering_has_room(const struct engine *engine)
{
	for (uint32_t index = 1; steers_in_software(engine) && index < engine->cores; index++) {
		if (ring_count(&engine->steering->inboxes[index].frames) > RING_SLOTS - BURST_SLOTS)
			return false;
	}
	return true;
}

static void dispatch(struct engine *engine, const struct rx_frame *frames, uint32_t count)
{
	struct inbox *inboxes = engine->steering->inboxes;
	uint32_t counts[MAX_CORES] = { 0 };
	struct rx_frame own[BURST];

	/* Dispatch the replays first: they are older than this burst. */
	flow_steering_dispatch_replays(engine);
	for (const struct rx_frame *frame = frames; frame < frames + count; frame++) {
		uint32_t home = home_of_frame(engine, frame->bytes, frame->length);
		struct ring_slot *slot;

		if (!home) {
			own[counts[0]++] = *frame;
			continue;
		}
		slot = ring_free_slot(&inboxes[home].frames, counts[home]);
		counts[home] += RING_SLOTS_FOR(frame->length);
		*slot = (struct ring_slot){ frame->length, 0, frame->interface, frame->checksum };
		memcpy(slot->frame, frame->bytes, frame->length);
	}
	for (uint32_t index = 1; index < engine->cores; index++) {
		if (!counts[index])
			continue;
		ring_commit_many(&inboxes[index].frames, counts[index]);
		engine->cores_needed |= 1u << index;
	}
	engine_wake_cores(engine);
	if (counts[0])
		engine_receive(engine, own, counts[0]);
	engine->behind = count == BURST;
}

void flow_steering_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count,
			   uint32_t queue)
{
	engine->rx_queue = queue;
	if (steers_in_software(engine))
		dispatch(engine, frames, count);
	else
		engine_receive(engine, frames, count);
}

bool flow_steering_dispatch_replays(struct engine *engine)
{
	struct ring *ring = &engine->shm->replays;
	struct ring_slot *slot;
	bool any = false;

	for (; (slot = ring_peek(ring)); ring_pop(ring), any = true) {
		uint32_t home = home_of_frame(engine, slot->frame, slot->length);

		if (!ring_push(&engine->steering->inboxes[home].replays, slot->frame, slot->length))
			break;
		engine->cores_needed |= 1u << home;
	}
	return any;
}

uint32_t flow_steering_read_inbox(struct engine *engine)
{
	struct ring *ring = &engine->steering->inboxes[engine->index].frames;
	uint32_t full = ring_count(ring), slots = 0, count = 0;
	struct rx_frame frames[BURST];

	if (!full)
		return 0;
	while (slots < full && count < BURST) {
		const struct ring_slot *slot = ring_full_slot(ring, slots);

		frames[count++] = (struct rx_frame){ slot->frame, slot->length, slot->checksum,
						     slot->interface };
		slots += RING_SLOTS_FOR(slot->length);
	}
	engine_receive(engine, frames, count);
	ring_pop_many(ring, slots);
	return count;
}

void flow_steering_settle(struct flow_steering *steering, uint64_t now)
{
	for (uint32_t index = 0; index < steering->engines[0]->cores; index++) {
		struct engine *engine = steering->engines[index];

		engine->now = now;
		engine_replay(engine);
		while (flow_steering_read_inbox(engine))
			continue;
		engine_flush(engine);
	}
}

void flow_steering_set_cores(struct flow_steering *steering, uint32_t cores)
{
	struct engine *first = steering->engines[0];
	struct daemon_shm *shm = first->shm;
	uint32_t before = first->cores;

	for (uint32_t index = 0; index < steering->engine_count; index++) {
		steering->engines[index]->cores = cores;
		steering->engines[index]->by_queue = cores > 1 && cores <= steering->queues;
		steering->engines[index]->rx_queue = index;
	}
	first->replays = cores > 1 ? &steering->inboxes[0].replays : &shm->replays;
	shm->cores_used = max_of(shm->cores_used, cores);
	for (uint32_t index = cores; index < before; index++)
		engine_retire(steering->engines[index]);
	if (cores < before) {
		/* A program may have rung a doorbell that only a removed core has seen. */
		first->io->catch_up(first);
		for (uint32_t program = 0; program < MAX_PROGRAMS; program++)
			engine_serve_inactive_mailboxes(first, program);
	}
	stat_add(first->stats, cores_added, cores - min_of(cores, before));
	stat_add(first->stats, cores_removed, before - min_of(cores, before));
	store_release(&shm->cores_active, cores);
}
