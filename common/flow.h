/*
 * The state of an established connection. The fast path works on it for every packet; the slow
 * path creates it, sets its congestion window and timers, and ends it. Both hold its lock to do so.
 *
 * Sequence variables count payload only. A FIN is a flag, and adds one on the wire.
 */
#ifndef ACCEL_FLOW_H
#define ACCEL_FLOW_H

#include "common/lock.h"
#include "common/wire.h"

enum flow_flag {
	FLOW_ACTIVE = 1 << 0, /* without it the fast path leaves the flow alone */
	FLOW_LOCAL = 1 << 1,  /* both ends are on this host, and no packets are built */
	FLOW_TIMESTAMPS = 1 << 2,
	FLOW_FIXED_BUFFER = 1 << 3, /* the program chose rcv_buffer */

	FLOW_FIN_QUEUED = 1 << 4,    /* snd_end is final */
	FLOW_FIN_SENT = 1 << 5,	     /* at least once */
	FLOW_FIN_IN_FLIGHT = 1 << 6, /* since the last time-out */
	FLOW_FIN_ACKED = 1 << 7,
	FLOW_FIN_RECEIVED = 1 << 8,
	FLOW_FIN_FIRST = 1 << 9, /* ours was queued before the peer's came: TIME_WAIT is ours */

	FLOW_ACK_OWED = 1 << 10,
	FLOW_ACK_NOW = 1 << 11,
	FLOW_ACK_LISTED = 1 << 12, /* on the fast path's list of delayed acknowledgements */
	FLOW_ACK_AGED = 1 << 13,
	FLOW_GAPS = 1 << 14, /* holds data beyond a gap */

	FLOW_DUPACKS = 1 << 15, /* `dupacks` is not zero */
	FLOW_RECOVERING = 1 << 16,
	FLOW_RESEND = 1 << 17,	     /* the segment at snd_una is due again */
	FLOW_TIMED_OUT = 1 << 18,    /* resending after a time-out, up to `recover` */
	FLOW_TIMING = 1 << 19,	     /* the round trip of rtt_seq is being measured */
	FLOW_CWND_LIMITED = 1 << 20, /* the window was full, so acknowledgements may grow it */
	FLOW_CORKED = 1 << 21,

	/* From the slow path. */
	FLOW_CLOSED = 1 << 22,	 /* the program is gone: send the rest, then a FIN */
	FLOW_ABORTING = 1 << 23, /* send what the windows allow, then ask for a reset */
	FLOW_WATCHED = 1 << 24,	 /* a timer runs, so new data needs no attention */
	FLOW_PUSH = 1 << 25,	 /* the cork has waited long enough */

	/* To the slow path. */
	FLOW_HEARD = 1 << 26,	     /* a segment has come since the slow path cleared this */
	FLOW_NO_READER = 1 << 27,    /* new data can never be read */
	FLOW_WANTS_RESET = 1 << 28,  /* aborted, or data came with no reader */
	FLOW_FAULT = 1 << 29,	     /* the arena held nonsense */
	FLOW_WANTS_WINDOW = 1 << 30, /* cwnd has reached cwnd_target */
};

/* Set by the slow path on a local flow. The first byte or FIN clears it, with an alert. */
#define FLOW_AWAITED (1u << 31)

#define FLOW_INTERVALS 8
#define CWND_GAIN_SHIFT 20
#define CWND_GAIN_ONE (1u << CWND_GAIN_SHIFT)

struct interval {
	uint32_t start, end;
};

struct flow {
	/* The two lines that a packet in order touches. */
	_Alignas(2 * CACHE_LINE) struct spinlock lock;
	uint8_t snd_scale : 4, rcv_scale : 4;
	uint8_t ttl, tos;
	uint32_t flags;
	_Atomic uint32_t hash_next;
	uint32_t local_low, remote_low; /* the last word of each address: all of an IPv4 one */
	uint16_t local_port, remote_port;
	struct mac peer_mac;
	uint16_t mss; /* payload per segment, options deducted */
	uint16_t program, tx_epoch;
	uint32_t endpoint;
	uint32_t ts_recent, ts_offset;
	uint32_t rcv_nxt;
	uint32_t rcv_acked; /* rcv_nxt as last told to the peer */
	uint32_t rcv_edge;  /* the furthest right edge of the window that was offered */
	uint32_t rcv_buffer;

	uint32_t snd_una, snd_nxt;
	uint32_t snd_max; /* snd_nxt at its furthest */
	uint32_t snd_end; /* the end of what the program has queued */
	uint32_t snd_wnd, snd_wl1;
	uint32_t cwnd;
	uint32_t timer_start;	       /* when the retransmission timer was last restarted */
	uint32_t una_chunk, nxt_chunk; /* cursors into the send stream */
	uint32_t rx_head, rx_tail;     /* the oldest receive chunk, and the one at rcv_nxt */
	uint32_t rtt_seq, rtt_start;
	uint32_t srtt, rttvar; /* microseconds; 0 before the first sample */

	/*
	 * The slow path steers the window without seeing each acknowledgement: while it is full,
	 * each acknowledged byte grows it by cwnd_gain / CWND_GAIN_ONE, up to cwnd_target.
	 */
	_Alignas(CACHE_LINE) uint32_t cwnd_target;
	uint32_t cwnd_gain, cwnd_fraction;
	uint32_t dupacks;
	uint32_t recover;    /* snd_max when recovery began */
	uint32_t recoveries; /* how often it began */
	uint32_t retransmits;
	uint32_t grown_at; /* what the program had read when rcv_buffer last grew */
	uint32_t peer;	   /* the other end of a local flow, or 0 once that is gone */
	uint32_t gap_count;

	/* Data beyond the gaps: sorted, and apart from one another. */
	_Alignas(CACHE_LINE) struct interval beyond[FLOW_INTERVALS];
};

_Static_assert(offsetof(struct flow, cwnd_target) == 2 * CACHE_LINE, "two hot lines");

static inline struct tuple flow_tuple(const struct flow *flow)
{
	return (struct tuple){ address_from_v4(flow->local_low), address_from_v4(flow->remote_low),
			       flow->local_port, flow->remote_port };
}

static inline bool flow_matches(const struct flow *flow, const struct tuple *tuple)
{
	return flow->remote_port == tuple->remote_port && flow->local_port == tuple->local_port &&
	       flow->remote_low == tuple->remote.words[3] &&
	       flow->local_low == tuple->local.words[3];
}

static inline bool flow_has(const struct flow *flow, uint32_t flags)
{
	return flow->flags & flags;
}

/* RCV.NXT and SND.NXT as the peer counts them. */
static inline uint32_t flow_wire_ack(const struct flow *flow)
{
	return flow->rcv_nxt + flow_has(flow, FLOW_FIN_RECEIVED);
}

static inline uint32_t flow_wire_seq(const struct flow *flow)
{
	uint32_t edge = flow->snd_una + flow->snd_wnd;

	/* A peer that has shrunk its window ignores a segment beyond it. Rounding is no shrinking.
	 */
	if (unlikely((int32_t)(flow->snd_max - edge) >= 1 << flow->snd_scale))
		return edge;
	return flow->snd_max + flow_has(flow, FLOW_FIN_SENT);
}

/* Whether anything is queued or in flight, and so needs a timer. */
static inline bool flow_is_sending(const struct flow *flow)
{
	return flow->snd_una != flow->snd_end ||
	       (flow->flags & (FLOW_FIN_QUEUED | FLOW_FIN_ACKED)) == FLOW_FIN_QUEUED;
}

/* The header of a segment without payload. */
static inline void flow_header(const struct flow *flow, uint64_t now, struct segment *segment)
{
	uint32_t window = (flow->rcv_edge - flow->rcv_nxt) >> flow->rcv_scale;

	segment->tuple = flow_tuple(flow);
	segment->seq = flow_wire_seq(flow);
	segment->ack = flow_wire_ack(flow);
	segment->ts_value = (uint32_t)(now / MILLISECOND) + flow->ts_offset;
	segment->ts_echo = flow->ts_recent;
	segment->window = (uint16_t)min_of(window, 0xffffu);
	segment->flags = SEG_ACK;
	segment->options = flow_has(flow, FLOW_TIMESTAMPS) ? OPTION_TIMESTAMP : 0;
	segment->ttl = flow->ttl;
	segment->tos = flow->tos;
	segment->peer_mac = flow->peer_mac;
	segment->length = 0;
}

/* RFC 6298, section 2. */
static inline void flow_sample_rtt(struct flow *flow, uint32_t sample)
{
	sample = clamp(sample, 1u, (uint32_t)(120 * SECOND));
	if (!flow->srtt) {
		flow->srtt = sample;
		flow->rttvar = sample / 2;
		return;
	}
	flow->rttvar =
		(3 * flow->rttvar + max_of(flow->srtt, sample) - min_of(flow->srtt, sample)) / 4;
	flow->srtt = (7 * flow->srtt + sample + 4) / 8;
}

#endif
