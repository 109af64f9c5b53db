/*
 * The intervals of out-of-order data. The bytes themselves are already in their place in the
 * receive chain.
 */
#include "fastpath/engine/tcp/flow_ctx.h"

/* Replaces @removed intervals from @index on by @added ones, which the caller fills in. */
static void splice(struct flow *flow, struct interval *beyond, uint32_t index, uint32_t removed,
		   uint32_t added)
{
	memmove(&beyond[index + added], &beyond[index + removed],
		(flow->gap_count - index - removed) * sizeof(beyond[0]));
	flow->gap_count += added - removed;
}

/*
 * Returns the first interval that ends at or after @position. The search goes backwards, since new
 * data mostly comes at the far end.
 */
static uint32_t find(const struct flow *flow, const struct interval *beyond, uint32_t position)
{
	uint32_t index = flow->gap_count;

	while (index && !seq_before(beyond[index - 1].end, position))
		index--;
	return index;
}

enum gap_result gaps_add(struct flow *flow, struct interval *beyond, uint32_t start, uint32_t end)
{
	uint32_t first = find(flow, beyond, start), last = first;

	while (last < flow->gap_count && !seq_after(beyond[last].start, end))
		last++;
	/* Never drop an interval to make room: it has been SACKed. */
	if (first == last && flow->gap_count == MAX_INTERVALS)
		return GAP_NO_ROOM;
	flow->latest_beyond = start;
	if (first != last) {
		if (!seq_after(beyond[first].start, start) && !seq_before(beyond[first].end, end))
			return GAP_DUPLICATE;
		start = seq_before(beyond[first].start, start) ? beyond[first].start : start;
		end = seq_after(beyond[last - 1].end, end) ? beyond[last - 1].end : end;
	}
	splice(flow, beyond, first, last - first, 1);
	beyond[first] = (struct interval){ start, end };
	flow->flags |= FLOW_GAPS;
	return first == last ? GAP_NEW_INTERVAL : GAP_EXTENDED;
}

uint32_t gaps_close(struct flow *flow, struct interval *beyond, uint32_t position)
{
	uint32_t reached = 0;

	for (; reached < flow->gap_count && !seq_after(beyond[reached].start, position);
	     reached++) {
		if (seq_after(beyond[reached].end, position))
			position = beyond[reached].end;
	}
	splice(flow, beyond, 0, reached, 0);
	if (!flow->gap_count)
		flow->flags &= ~FLOW_GAPS;
	return position;
}

/*
 * RFC 2018 wants the block with the latest data first, and then the most recently reported ones.
 * Data arrives in rising order within a round trip, so those are the blocks just below the latest.
 */
void gaps_describe(const struct flow *flow, const struct interval *beyond, struct segment *ack)
{
	uint32_t room = MAX_SACKS - flow_has(flow, FLOW_TIMESTAMPS), count = flow->gap_count,
		 latest;

	if (flow_has(flow, FLOW_DUPLICATE) && flow->tuning.dsack)
		ack->sacks[ack->sack_count++] = flow->duplicate;
	if (!count)
		return;
	latest = min_of(find(flow, beyond, flow->latest_beyond), count - 1);
	for (uint32_t i = 0; i < count && ack->sack_count < room; i++)
		ack->sacks[ack->sack_count++] = beyond[(latest + count - i) % count];
}
