/*
 * The SACK scoreboard: the state of each byte in flight, as a list of ranges
 * (common/daemons/losses.h).
 */
#ifndef ACCEL_SCOREBOARD_H
#define ACCEL_SCOREBOARD_H

#include "common/daemons/flow.h"
#include "common/daemons/losses.h"

struct scoreboard {
	struct flow *flow;
	struct sent_range *ranges;
	uint32_t now;

	/* What one acknowledgement has shown. */
	bool progress, reordering;
	/* The last retransmission known to have arrived, if its kind is RANGE_RESENT. */
	struct sent_range newest;
};

static inline uint32_t range_start(const struct scoreboard *board, uint32_t index)
{
	return index ? board->ranges[index - 1].end : board->flow->snd_una;
}

static inline uint32_t scoreboard_top(const struct scoreboard *board)
{
	return range_start(board, board->flow->range_count);
}

/*
 * Whether an ACK now is too soon to be for the retransmission of @range, and so must be for the
 * first copy. The bound is 3/4 of min_rtt, since a lone segment can be faster than min_rtt.
 */
static inline bool is_too_soon(const struct scoreboard *board, const struct sent_range *range)
{
	return board->now - range->time < board->flow->min_rtt / 4 * 3;
}

/* Drops the ranges before snd_una, whose previous value was @before. */
void scoreboard_advance(struct scoreboard *board, uint32_t before);
/*
 * Applies a SACK @block, which lies between snd_una and snd_nxt. An empty block only says that the
 * bytes before it have been overtaken.
 */
void scoreboard_sack(struct scoreboard *board, struct interval block);
/* Replaces all that is known: the bytes up to @end are lost, and the rest in flight. */
void scoreboard_lose_up_to(struct scoreboard *board, uint32_t end);

/* Returns the first lost bytes that can be resent now, or an empty interval. */
struct interval scoreboard_first_lost(const struct scoreboard *board);
/* Records that the first @length bytes of scoreboard_first_lost() have been resent. */
void scoreboard_resent(struct scoreboard *board, uint32_t length);

/* Joins equal neighbours, and brings the flow's `departed` and FLOW_SCOREBOARD up to date. */
void scoreboard_tidy(struct scoreboard *board);

#endif
