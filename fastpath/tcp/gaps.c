/* Which bytes have arrived beyond a gap. The bytes themselves are in place in the receive chain. */
#include "fastpath/tcp/visit.h"

/* Replaces @removed intervals from @index on by @added ones, which the caller fills in. */
static void splice(struct flow *flow, uint32_t index, uint32_t removed, uint32_t added)
{
	uint32_t kept = min_of(flow->gap_count - index - removed, FLOW_INTERVALS - index - added);

	memmove(&flow->beyond[index + added], &flow->beyond[index + removed],
		kept * sizeof(flow->beyond[0]));
	flow->gap_count = index + added + kept;
}

void gaps_add(struct flow *flow, uint32_t start, uint32_t end)
{
	uint32_t first = 0, last;

	while (first < flow->gap_count && seq_before(flow->beyond[first].end, start))
		first++;
	if (first == FLOW_INTERVALS)
		return;
	for (last = first; last < flow->gap_count && !seq_after(flow->beyond[last].start, end);
	     last++) {
		if (seq_before(flow->beyond[last].start, start))
			start = flow->beyond[last].start;
		if (seq_after(flow->beyond[last].end, end))
			end = flow->beyond[last].end;
	}
	splice(flow, first, last - first, 1);
	flow->beyond[first] = (struct interval){ start, end };
	flow->flags |= FLOW_GAPS;
}

uint32_t gaps_close(struct flow *flow, uint32_t position)
{
	uint32_t reached = 0;

	for (; reached < flow->gap_count && !seq_after(flow->beyond[reached].start, position);
	     reached++) {
		if (seq_after(flow->beyond[reached].end, position))
			position = flow->beyond[reached].end;
	}
	splice(flow, 0, reached, 0);
	if (!flow->gap_count)
		flow->flags &= ~FLOW_GAPS;
	return position;
}
