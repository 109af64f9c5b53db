#include "fastpath/engine/tcp/scoreboard.h"

/*
 * The limit before a SACK block is applied, which can add two ranges. The rest of the array is
 * reserved, so that retransmission can always go on.
 */
#define MOST_RANGES_FOR_SACKS (MAX_RANGES - 8)

/* Removes the ranges from index @from up to @to. The range after them takes over their bytes. */
static void remove_ranges(struct scoreboard *board, uint32_t from, uint32_t to)
{
	memmove(&board->ranges[from], &board->ranges[to],
		(board->flow->range_count - to) * sizeof(struct sent_range));
	board->flow->range_count -= to - from;
}

/* Makes a range begin at @position, which is not beyond scoreboard_top(). Returns its index. */
static uint32_t split_at(struct scoreboard *board, uint32_t position)
{
	uint32_t count = board->flow->range_count, index = count;

	while (index && seq_after(board->ranges[index - 1].end, position))
		index--;
	if (range_start(board, index) == position)
		return index;
	memmove(&board->ranges[index + 1], &board->ranges[index],
		(count - index) * sizeof(struct sent_range));
	board->flow->range_count++;
	board->ranges[index].end = position;
	return index + 1;
}

/* Frees entries by merging ranges just below the top. SACKed bytes may then be sent again. */
static void make_room(struct scoreboard *board)
{
	while (board->flow->range_count > MOST_RANGES_FOR_SACKS) {
		uint32_t index = board->flow->range_count - 3;
		struct sent_range *low = &board->ranges[index], *high = low + 1;
		uint32_t end = high->end;

		if (low->kind > high->kind)
			*high = *low;
		high->end = end;
		high->ever_resent = true;
		remove_ranges(board, index, index + 1);
	}
}

/* Records that the bytes of @range have arrived (RFC 8985, section 6.2, steps 2 and 3). */
static void note_arrival(struct scoreboard *board, const struct sent_range *range)
{
	if (range->kind == RANGE_SACKED)
		return;
	board->progress = true;
	/*
	 * A first transmission that arrives after being overtaken shows reordering, unless it was
	 * overtaken just now, by another block of the same ACK.
	 */
	if (!range->ever_resent && range->time != board->now)
		board->reordering = true;
	if (range->kind == RANGE_RESENT && !is_too_soon(board, range) &&
	    (board->newest.kind != RANGE_RESENT || !seq_before(range->time, board->newest.time)))
		board->newest = *range;
}

void scoreboard_advance(struct scoreboard *board, uint32_t before)
{
	struct flow *flow = board->flow;
	uint32_t done = 0;

	for (; done < flow->range_count && !seq_after(board->ranges[done].end, flow->snd_una);
	     done++) {
		note_arrival(board, &board->ranges[done]);
		before = board->ranges[done].end;
	}
	if (done < flow->range_count && before != flow->snd_una) {
		struct sent_range part = board->ranges[done];

		part.end = flow->snd_una;
		note_arrival(board, &part);
	}
	remove_ranges(board, 0, done);
}

void scoreboard_sack(struct scoreboard *board, struct interval block)
{
	uint32_t first, last;

	make_room(board);
	if (seq_after(block.end, scoreboard_top(board)))
		board->ranges[board->flow->range_count++] =
			(struct sent_range){ block.end, board->now, .kind = RANGE_OVERTAKEN };
	first = split_at(board, block.start);
	last = split_at(board, block.end);
	for (uint32_t i = first; i < last; i++) {
		note_arrival(board, &board->ranges[i]);
		board->ranges[i].kind = RANGE_SACKED;
	}
}

void scoreboard_lose_up_to(struct scoreboard *board, uint32_t end)
{
	board->ranges[0] = (struct sent_range){ end, .kind = RANGE_LOST, .ever_resent = true };
	board->flow->range_count = end != board->flow->snd_una;
	scoreboard_tidy(board);
}

static uint32_t first_lost(const struct scoreboard *board)
{
	uint32_t index = 0;

	while (index < board->flow->range_count && board->ranges[index].kind != RANGE_LOST)
		index++;
	return index;
}

static bool follows_resent(const struct scoreboard *board, uint32_t index)
{
	return index && board->ranges[index - 1].kind == RANGE_RESENT;
}

struct interval scoreboard_first_lost(const struct scoreboard *board)
{
	uint32_t index = first_lost(board), count = board->flow->range_count;

	if (index == count || (count == MAX_RANGES && !follows_resent(board, index)))
		return (struct interval){ 0, 0 };
	return (struct interval){ range_start(board, index), board->ranges[index].end };
}

void scoreboard_resent(struct scoreboard *board, uint32_t length)
{
	struct flow *flow = board->flow;
	uint32_t index = first_lost(board), end = range_start(board, index) + length;

	/*
	 * Extend the previous resent range if it has the same time, or if the array is nearly full.
	 * The earlier retransmission then counts as being as recent as this one.
	 */
	if (follows_resent(board, index) && (board->ranges[index - 1].time == board->now ||
					     flow->range_count >= MOST_RANGES_FOR_SACKS)) {
		if (board->ranges[index--].end == end)
			remove_ranges(board, index, index + 1);
	} else {
		split_at(board, end);
	}
	board->ranges[index] =
		(struct sent_range){ end, board->now, flow->snd_nxt, RANGE_RESENT, true };
	flow->departed -= length;
}

static bool are_alike(const struct sent_range *a, const struct sent_range *b)
{
	if (a->kind != b->kind || a->kind == RANGE_SACKED)
		return a->kind == b->kind;
	return a->ever_resent == b->ever_resent &&
	       (a->kind == RANGE_LOST || (a->time == b->time && a->sent_to == b->sent_to));
}

void scoreboard_tidy(struct scoreboard *board)
{
	struct flow *flow = board->flow;
	uint32_t kept = 0, start = flow->snd_una;

	flow->departed = 0;
	for (uint32_t i = 0; i < flow->range_count; i++) {
		const struct sent_range range = board->ranges[i];

		if (range.kind == RANGE_SACKED || range.kind == RANGE_LOST)
			flow->departed += range.end - start;
		start = range.end;
		kept += !kept || !are_alike(&board->ranges[kept - 1], &range);
		board->ranges[kept - 1] = range;
	}
	flow->range_count = kept;
	flow->flags &= ~FLOW_SCOREBOARD;
	flow->flags |= kept || flow->dupacks ? FLOW_SCOREBOARD : 0;
}
