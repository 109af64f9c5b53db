/*
 * The invariants of each flow, checked while the daemons are idle. ASan cannot see an overrun
 * inside the daemons' shared memory.
 */
#include "tests/fuzz/harness/world.h"

static void check_scoreboard(const struct flow *flow, const struct sent_range *ranges)
{
	uint32_t start = flow->snd_una, departed = 0;

	require(flow->range_count <= MAX_RANGES);
	require(flow_has(flow, FLOW_SCOREBOARD) == (flow->range_count || flow->dupacks));
	for (const struct sent_range *range = ranges; range < ranges + flow->range_count; range++) {
		require(seq_after(range->end, start) && !seq_after(range->end, flow->snd_nxt));
		if (range->kind == RANGE_SACKED || range->kind == RANGE_LOST)
			departed += range->end - start;
		start = range->end;
	}
	require(flow->departed == departed);
}

static void check_gaps(const struct flow *flow, const struct interval *beyond)
{
	uint32_t end = flow->rcv_nxt;

	require(flow->gap_count <= MAX_INTERVALS && flow_has(flow, FLOW_GAPS) == !!flow->gap_count);
	for (const struct interval *at = beyond; at < beyond + flow->gap_count; at++) {
		require(seq_after(at->start, end) && seq_after(at->end, at->start));
		end = at->end;
	}
	require(!seq_after(end, flow->rcv_edge));
}

void check_flows(const struct host *host)
{
	for (uint32_t id = 1; id <= host->stack.flows.highest; id++) {
		const struct flow *flow = &host->shm->flows[id];

		require(flow->lock.owner == LOCK_FREE);
		if (!flow_has(flow, FLOW_ACTIVE))
			continue;
		require(flow->snd_nxt - flow->snd_una <= flow->snd_end - flow->snd_una);
		require(flow->snd_end - flow->snd_una <= STREAM_MAX);
		require(flow->mss && flow->mss < MTU_MAX);
		require(flow->cwnd && flow->cwnd <= 2 * STREAM_MAX);
		check_scoreboard(flow, host->shm->losses[id].ranges);
		check_gaps(flow, host->shm->losses[id].beyond);
	}
}
