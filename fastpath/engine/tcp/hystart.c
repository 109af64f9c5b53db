/*
 * HyStart++ (RFC 9406) ends the first slow start when a queue builds, before it overflows.
 *
 * It compares the least round trips of two rounds in a row, and needs eight samples in a round.
 * There is no record per segment, so for each of a round's first eight acknowledgements one byte of
 * the data that it lets out is timed. Those give the samples early in the next round.
 */
#include "fastpath/engine/tcp/flow_ctx.h"

/*
 * The rise in RTT that shows a queue: an eighth of the last round's minimum, within these bounds.
 */
#define MIN_RTT_THRESH (4 * MILLISECOND)
#define MAX_RTT_THRESH (16 * MILLISECOND)
#define MIN_RTT_DIVISOR 8

/* Conservative slow start (CSS), from which a flow returns to slow start after a false alarm. */
#define CSS_GROWTH_DIVISOR 4
#define CSS_ROUNDS 5

static struct hystart *state_of(const struct flow_ctx *ctx)
{
	return &ctx->engine->shm->hystarts[flow_id(ctx->engine->shm, ctx->flow)];
}

/* Returns the round trip of the last timed byte among the @acked new ones, or 0. */
static uint32_t take_sample(const struct flow_ctx *ctx, struct hystart *state, uint32_t acked)
{
	uint32_t snd_una = ctx->flow->snd_una, sample = 0;

	for (; state->count; state->count--, state->first++) {
		const struct timed_byte *timed = &state->timed[state->first % HYSTART_TIMED];

		if (!seq_before(timed->seq, snd_una))
			break;
		/* Skip a byte that an earlier ACK covered, while cwnd was not growing. */
		if (snd_una - timed->seq <= acked)
			sample = max_of((uint32_t)ctx->engine->now - timed->sent_at, 1u);
	}
	return sample;
}

static void begin_round(struct hystart *state, struct flow *flow)
{
	state->round_end = flow->snd_nxt;
	state->last_min = state->min;
	state->min = state->samples = state->acks = 0;
	if (state->css_baseline && ++state->css_rounds == CSS_ROUNDS)
		flow->ssthresh = flow->cwnd;
}

static void judge_sample(struct hystart *state, uint32_t sample)
{
	uint64_t rise = clamp(state->last_min / MIN_RTT_DIVISOR, MIN_RTT_THRESH, MAX_RTT_THRESH);

	state->min = min_of(state->min ?: sample, sample);
	state->samples += state->samples < HYSTART_SAMPLES;
	if (state->samples < HYSTART_SAMPLES)
		return;
	if (state->min < state->css_baseline) {
		state->css_baseline = 0;
	} else if (!state->css_baseline && state->last_min &&
		   state->min >= state->last_min + rise) {
		state->css_baseline = state->min;
		state->css_rounds = 0;
	}
}

uint32_t hystart_on_ack(struct flow_ctx *ctx, uint32_t acked)
{
	struct hystart *state = state_of(ctx);
	struct flow *flow = ctx->flow;
	uint32_t sample;

	if (!flow_has(flow, FLOW_HYSTART)) {
		*state = (struct hystart){ .round_end = flow->snd_nxt };
		flow->flags |= FLOW_HYSTART;
	}
	if (seq_after(flow->snd_una, state->round_end))
		begin_round(state, flow);
	sample = take_sample(ctx, state, acked);
	if (sample)
		judge_sample(state, sample);
	if (state->acks < HYSTART_SAMPLES) {
		state->acks++;
		state->wanted += state->wanted < HYSTART_SAMPLES;
		flow->flags |= FLOW_HYSTART_TIMES;
	}
	return state->css_baseline ? acked / CSS_GROWTH_DIVISOR : acked;
}

void hystart_on_sent(struct flow_ctx *ctx, uint32_t start)
{
	struct hystart *state = state_of(ctx);
	struct flow *flow = ctx->flow;
	uint32_t seq = start;

	/* Time bytes at least two segments apart, so that each gets an ACK of its own. */
	for (; state->wanted && seq_before(seq, flow->snd_nxt); state->wanted--) {
		if (state->count < HYSTART_TIMED)
			state->timed[(state->first + state->count++) % HYSTART_TIMED] =
				(struct timed_byte){ seq, (uint32_t)ctx->engine->now };
		seq += max_of((flow->snd_nxt - start) / HYSTART_SAMPLES, 2u * flow->mss);
	}
	if (!state->wanted)
		flow->flags &= ~FLOW_HYSTART_TIMES;
}
