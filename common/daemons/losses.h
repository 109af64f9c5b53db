/*
 * What a flow knows of missing segments: its out-of-order data as a receiver, and its SACK
 * scoreboard as a sender. This state has a page of its own, which costs no memory until the flow
 * first meets loss or reordering. The lengths of the arrays are in struct flow.
 */
#ifndef ACCEL_LOSSES_H
#define ACCEL_LOSSES_H

#include "common/daemons/flow.h"

#define MAX_INTERVALS 128u
#define MAX_RANGES 190u

enum range_kind {
	RANGE_SACKED,
	RANGE_OVERTAKEN, /* something that was sent later has arrived */
	RANGE_LOST,
	RANGE_RESENT,
};

/*
 * A range of sent bytes that are all in the same state. It starts where the range before it ends,
 * and the first starts at snd_una.
 */
struct sent_range {
	uint32_t end;
	uint32_t time;	  /* when it was overtaken, or resent */
	uint32_t sent_to; /* snd_nxt when it was resent */
	uint8_t kind;
	bool ever_resent;
};

/* The state needed to undo the last reduction of cwnd (fastpath/engine/tcp/undo.c). */
struct undo {
	uint32_t cwnd, ssthresh;  /* before the reduction */
	struct interval flight;	  /* the bytes that were in flight then */
	uint32_t resent_to;	  /* the end of the highest of those that have been resent */
	uint32_t unreported;	  /* resent bytes that no D-SACK has reported yet */
	uint32_t first_timestamp; /* our timestamp on the first retransmission */
	bool any_resent, any_acked, timed_out, frto_allowed;
};

struct losses {
	/* The out-of-order data: sorted intervals that do not touch one another. */
	_Alignas(PAGE_BYTES) struct interval beyond[MAX_INTERVALS];
	/* The SACK scoreboard. Bytes beyond its last range are in flight for the first time. */
	struct sent_range ranges[MAX_RANGES];
	struct undo undo;
};

_Static_assert(sizeof(struct losses) == PAGE_BYTES, "one page");

/*
 * Saves what an undo needs. Call it just before cwnd is reduced, for a loss or because the flow has
 * @timed_out.
 */
static inline void undo_prepare(struct undo *undo, struct flow *flow, bool timed_out)
{
	bool paced = flow_has(flow, FLOW_PACED);

	*undo = (struct undo){
		/* A paced flow's window is twice what its rate needs. */
		.cwnd = paced ? flow->cwnd / 2 : flow->cwnd,
		.ssthresh = paced ? flow->ssthresh / 2 : flow->ssthresh,
		.flight = { flow->snd_una, flow->snd_nxt },
		.resent_to = flow->snd_una,
		.unreported = flow_has(flow, FLOW_TAIL_RESENT) ? flow->mss : 0,
		.timed_out = timed_out,
		.frto_allowed = flow->tuning.frto &&
				!flow_has(flow, FLOW_SCOREBOARD | FLOW_RECOVERING | FLOW_TIMED_OUT),
	};
	flow->flags &= ~(FLOW_UNDOABLE | FLOW_IN_DOUBT | FLOW_FRTO | FLOW_UNDONE | FLOW_HYSTART |
			 FLOW_HYSTART_TIMES);
	/* A paced flow's loss halves its rate, which is not restored. */
	flow->flags |= timed_out ? FLOW_UNDOABLE | FLOW_IN_DOUBT : paced ? 0 : FLOW_UNDOABLE;
}

#endif
