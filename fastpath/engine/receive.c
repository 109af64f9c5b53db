/* Brings received frames to their flows, and the rest to the slow path. */
#include "fastpath/engine/flow_steering.h"
#include "fastpath/engine/tcp/flow_ctx.h"

/* Bounds a walk along a hash chain. The slow path edits chains meanwhile, so a walk could loop. */
#define LONGEST_CHAIN 64

/* Frames of at least this length are not parsed ahead, since GRO may take them without parsing. */
#define LONG_FRAME 512u

struct arrival {
	enum wire_verdict verdict;
	_Atomic uint32_t *bucket; /* like `segment`, valid only with WIRE_TCP */
	struct segment segment;
};

/* Parses @frame and prefetches its hash bucket. Returns whether it is a TCP segment. */
static bool parse(struct daemon_shm *shm, const struct rx_frame *frame, struct arrival *arrival)
{
	arrival->verdict = wire_parse(frame->bytes, frame->length, shm_receiving_mac(shm),
				      frame->checksum, &arrival->segment);
	if (unlikely(arrival->verdict != WIRE_TCP))
		return false;
	arrival->bucket = flow_bucket(shm, &arrival->segment.tuple);
	__builtin_prefetch(arrival->bucket);
	return true;
}

/*
 * Looks a flow up without a lock, so the caller must check the match again under the flow's lock.
 * After a false miss the frame goes to the slow path, which passes it back for replay.
 */
static struct flow *find_flow(struct daemon_shm *shm, uint32_t id, const struct tuple *tuple)
{
	for (int steps = 0; id && steps < LONGEST_CHAIN; steps++) {
		struct flow *flow = &shm->flows[id];

		if (likely(flow_matches(flow, tuple)))
			return flow;
		id = load_acquire(&flow->hash_next);
	}
	return NULL;
}

static bool is_plain(const struct segment *segment)
{
	return (segment->flags & (SEG_ACK | SEG_SYN | SEG_RST | SEG_URG)) == SEG_ACK;
}

uint32_t engine_program_of(struct engine *engine, const struct rx_frame *frame)
{
	const struct rx_frame unchecked = { frame->bytes, frame->length, CHECKSUM_VERIFIED };
	struct arrival arrival;
	const struct tuple *tuple = &arrival.segment.tuple;
	struct flow *flow;
	uint32_t program;

	if (!parse(engine->shm, &unchecked, &arrival) || !is_plain(&arrival.segment))
		return 0;
	flow = find_flow(engine->shm, load_acquire(arrival.bucket), tuple);
	if (!flow)
		return 0;
	flow_lock(flow, LOCK_FAST);
	program = flow_matches(flow, tuple) && flow_has(flow, FLOW_ACTIVE) ? flow->program : 0;
	flow_unlock(flow);
	return program;
}

static void forward(struct engine *engine, const struct rx_frame *frames, uint32_t index)
{
	engine->forwarded |= 1u << index;
	if (frames[index].length > RING_FRAME_MAX)
		stat_add(engine->stats, dropped_too_long, 1);
	else if (!flow_steering_forward(engine, &frames[index]))
		stat_add(engine->stats, dropped_queue_full, 1);
	engine->slow_path_needed = URGENT;
}

static void finish_flow(struct flow_ctx *ctx)
{
	if (!ctx->flow)
		return;
	tcp_answer(ctx);
	flow_ctx_end(ctx);
	ctx->flow = NULL;
}

/*
 * Gives a segment to its flow, or returns false if the slow path must handle it. Consecutive
 * segments of one flow share a context, and so one ACK and one wake-up.
 */
static bool deliver(struct engine *engine, struct flow_ctx *ctx, const struct arrival *arrival)
{
	const struct segment *segment = &arrival->segment;
	const struct tuple *tuple = &segment->tuple;

	if (unlikely(!is_plain(segment)))
		return false;
	if (!ctx->flow || !flow_matches(ctx->flow, tuple)) {
		struct flow *flow = find_flow(engine->shm, load_acquire(arrival->bucket), tuple);

		finish_flow(ctx);
		if (unlikely(!flow))
			return false;
		flow_lock(flow, LOCK_FAST);
		if (unlikely(!flow_matches(flow, tuple))) {
			flow_unlock(flow);
			return false;
		}
		if (unlikely(!flow_ctx_begin(ctx, engine, flow))) {
			ctx->flow = NULL;
			return false;
		}
		if (unlikely(engine->by_queue))
			flow_steering_follow(engine, flow);
		recvq_reclaim(ctx);
	}
	if (likely(flow_has(ctx->flow, FLOW_ACTIVE)))
		tcp_input(ctx, segment);
	return true;
}

NOINLINE bool engine_replay(struct engine *engine)
{
	struct ring *ring = engine->replays;
	struct flow_ctx ctx = { .flow = NULL };
	struct ring_slot *slot;
	bool any = false;

	for (; (slot = ring_peek(ring)); ring_pop(ring), any = true) {
		const struct rx_frame frame = { slot->frame, slot->length, CHECKSUM_VERIFIED };
		struct arrival arrival;

		/*
		 * A frame that cannot be delivered now is dropped, or the daemons could pass it to
		 * and fro for ever.
		 */
		if (!parse(engine->shm, &frame, &arrival))
			continue;
		/*
		 * A segment with URG comes back only if the kernel would not take the connection.
		 * Its urgent data stays in line.
		 */
		arrival.segment.flags &= ~SEG_URG;
		deliver(engine, &ctx, &arrival);
	}
	finish_flow(&ctx);
	return any;
}

static void parse_short_frames(struct engine *engine, const struct rx_frame *frames,
			       struct arrival *arrivals, uint32_t count)
{
	_Atomic uint32_t *buckets[BURST];
	uint32_t ids[BURST], found = 0;

	for (uint32_t i = 0; i < count; i++) {
		if (frames[i].length < LONG_FRAME && parse(engine->shm, &frames[i], &arrivals[i]))
			buckets[found++] = arrivals[i].bucket;
	}
	for (uint32_t i = 0; i < found; i++)
		ids[i] = load_relaxed(buckets[i]);
	engine_prefetch(engine, ids, found);
}

FLATTEN void engine_receive_burst(struct engine *engine, const struct rx_frame *frames,
				  uint32_t count)
{
	struct arrival arrivals[BURST];
	struct flow_ctx ctx = { .flow = NULL };

	/* Handle the replays first: they are older than this burst. */
	engine_replay(engine);
	stat_add(engine->stats, rx_packets, count);
	engine->behind = count == BURST;
	parse_short_frames(engine, frames, arrivals, count);
	for (uint32_t i = 0; i < count; i++) {
		struct arrival *arrival = &arrivals[i];
		bool is_long = frames[i].length >= LONG_FRAME;

		if (is_long)
			parse(engine->shm, &frames[i], arrival);
		if (unlikely(arrival->verdict == WIRE_MALFORMED))
			stat_add(engine->stats, dropped_malformed, 1);
		else if (unlikely(arrival->verdict == WIRE_BAD_CHECKSUM))
			stat_add(engine->stats, dropped_checksum, 1);
		else if (unlikely(arrival->verdict == WIRE_OTHER ||
				  !deliver(engine, &ctx, arrival)))
			forward(engine, frames, i);
		else if (is_long)
			i += gro_receive(&ctx, &arrival->segment, &frames[i], count - i);
	}
	finish_flow(&ctx);
}

void engine_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count)
{
	if (unlikely(engine->captures.active))
		capture_receive(engine, frames, count);
	else
		engine_receive_burst(engine, frames, count);
}
