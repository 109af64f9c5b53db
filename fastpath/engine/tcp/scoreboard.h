/* The fate of each byte in flight, as a list of runs (common/daemons/losses.h). */
#ifndef ACCEL_SCOREBOARD_H
#define ACCEL_SCOREBOARD_H

#include "common/daemons/flow.h"
#include "common/daemons/losses.h"

struct scoreboard {
	struct flow *flow;
	struct run *runs;
	uint32_t now;

	/* What one acknowledgement has shown. */
	bool progress, reordering;
	struct run newest; /* the last retransmission known to have arrived, if RUN_RESENT */
};

static inline uint32_t range_start(const struct scoreboard *board, uint32_t index)
{
	return index ? board->runs[index - 1].end : board->flow->snd_una;
}

static inline uint32_t scoreboard_top(const struct scoreboard *board)
{
	return range_start(board, board->flow->run_count);
}

/* Whether an answer now must be for the first copy of a resent @run. A lone segment may beat
 * min_rtt. */
static inline bool is_too_soon(const struct scoreboard *board, const struct run *range)
{
	return board->now - range->time < board->flow->min_rtt / 4 * 3;
}

/* Drops what lies before snd_una, which was @before. */
void scoreboard_advance(struct scoreboard *board, uint32_t before);
/* @block lies between snd_una and snd_nxt. It may be empty, to say that all before it is late. */
void scoreboard_sack(struct scoreboard *board, struct interval block);
/* Replaces all that is known: the bytes up to @end are lost, and the rest in flight. */
void scoreboard_lose_up_to(struct scoreboard *board, uint32_t end);

/* The first lost bytes that can be resent now. It is empty if there are none. */
struct interval scoreboard_first_lost(const struct scoreboard *board);
/* The first @length of those have been resent. */
void scoreboard_resent(struct scoreboard *board, uint32_t length);

/* Joins equal neighbours, and brings the flow's `departed` and FLOW_SCOREBOARD up to date. */
void scoreboard_tidy(struct scoreboard *board);

#endif
