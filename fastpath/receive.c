/* Brings received frames to their flows, and the rest to the slow path. */
#include "fastpath/tcp/visit.h"

/* The slow path edits the chains while we walk them, so a walk could be led round in a circle. */
#define LONGEST_CHAIN 64

/* These are parsed only when their turn comes, since they may follow in a train. */
#define LONG_FRAME 512u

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
	tcp_answer(visit);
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

bool engine_replay(struct engine *engine)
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

static enum wire_verdict parse(struct engine *engine, const struct rx_frame *frame,
			       struct segment *segment)
{
	return wire_parse(frame->bytes, frame->length, &engine->core->mac, frame->checksum,
			  segment);
}

void engine_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count)
{
	struct segment segments[BURST];
	enum wire_verdict verdicts[BURST];
	struct visit visit = { .flow = NULL };

	/* Replayed segments are older than these. */
	engine_replay(engine);
	stat_add(engine->stats, rx_packets, count);
	engine->behind = count == BURST;
	for (uint32_t i = 0; i < count; i++) {
		if (frames[i].length >= LONG_FRAME)
			continue;
		verdicts[i] = parse(engine, &frames[i], &segments[i]);
		if (likely(verdicts[i] == WIRE_TCP))
			__builtin_prefetch(flow_bucket(engine->core, &segments[i].tuple));
	}
	for (uint32_t i = 0; i < count; i++) {
		bool is_long = frames[i].length >= LONG_FRAME;
		enum wire_verdict verdict =
			is_long ? parse(engine, &frames[i], &segments[i]) : verdicts[i];

		if (unlikely(verdict == WIRE_MALFORMED))
			stat_add(engine->stats, dropped_malformed, 1);
		else if (unlikely(verdict == WIRE_BAD_CHECKSUM))
			stat_add(engine->stats, dropped_checksum, 1);
		else if (unlikely(verdict == WIRE_OTHER || !deliver(engine, &visit, &segments[i])))
			forward(engine, &frames[i]);
		else if (is_long)
			i += train_receive(&visit, &segments[i], &frames[i], count - i);
	}
	end_run(&visit);
}
