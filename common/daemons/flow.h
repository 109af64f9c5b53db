/*
 * The state of an established connection. The fast path works on it for every packet; the slow
 * path creates it, sets its congestion window and timers, and ends it. Both hold its lock to do so.
 *
 * Sequence variables count payload only. A FIN is a flag, and adds one on the wire.
 */
#ifndef ACCEL_FLOW_H
#define ACCEL_FLOW_H

#include "common/daemons/spinlock.h"
#include "common/wire/wire.h"

#define FLAG(n) (UINT64_C(1) << (n))

enum flow_flag {
	FLOW_ACTIVE = FLAG(0), /* without this flag the fast path leaves the flow alone */
	FLOW_V6 = FLAG(1),
	FLOW_TIMESTAMPS = FLAG(2),
	FLOW_SACK = FLAG(3),
	FLOW_ECN = FLAG(4),
	FLOW_FIXED_BUFFER = FLAG(5), /* the program set rcv_buffer, so it does not grow */

	FLOW_FIN_QUEUED = FLAG(6),    /* the stream has ended: snd_end is final */
	FLOW_FIN_SENT = FLAG(7),      /* our FIN has been sent at least once */
	FLOW_FIN_IN_FLIGHT = FLAG(8), /* our FIN has been sent since the last RTO */
	FLOW_FIN_ACKED = FLAG(9),
	FLOW_FIN_SEEN = FLAG(10), /* the peer's FIN is at fin_at, maybe beyond a gap */
	FLOW_FIN_RECEIVED = FLAG(11),
	/* Our FIN was queued before the peer's came: TIME_WAIT is ours. */
	FLOW_FIN_FIRST = FLAG(12),

	FLOW_ACK_PENDING = FLAG(13), /* received data has not been acknowledged yet */
	FLOW_ACK_NOW = FLAG(14),     /* the next ACK must not be delayed */
	FLOW_ACK_LISTED = FLAG(15),  /* the flow is on the fast path's delayed-ACK list */
	FLOW_ACK_AGED = FLAG(16),    /* the pending ACK has waited one tick, and goes at the next */
	FLOW_GAPS = FLAG(17),	     /* there is out-of-order data, beyond a gap */
	FLOW_DUPLICATE = FLAG(18),   /* `duplicate` is yet to be reported in a D-SACK */
	FLOW_MARKED = FLAG(19),	     /* the last data came with an ECN mark (CE) */

	FLOW_SCOREBOARD = FLAG(20),   /* range_count or dupacks is not zero */
	FLOW_RECOVERING = FLAG(21),   /* in fast recovery, until `recover` is acknowledged */
	FLOW_TIMED_OUT = FLAG(22),    /* recovering from an RTO, until `recover` is acknowledged */
	FLOW_RESEND_NOW = FLAG(23),   /* one lost segment may be resent, whatever cwnd says */
	FLOW_PROBED = FLAG(24),	      /* a tail loss probe has gone since the last progress */
	FLOW_TAIL_RESENT = FLAG(25),  /* that probe resent the bytes before `recover` */
	FLOW_TIMING = FLAG(26),	      /* the round trip of rtt_seq is being measured */
	FLOW_CWND_LIMITED = FLAG(27), /* cwnd was full, so acknowledgements may grow it */
	FLOW_SEND_CWR = FLAG(28),
	FLOW_CORKED = FLAG(29),

	/* Set by the slow path, for the fast path. */
	FLOW_CLOSED = FLAG(30),	    /* the program is gone: send the rest, then a FIN */
	FLOW_ABORTING = FLAG(31),   /* send what the windows allow, then ask for a reset */
	FLOW_WATCHED = FLAG(32),    /* the slow path runs a timer, so new data needs no alert */
	FLOW_PUSH = FLAG(33),	    /* the cork has timed out: send the partial segment */
	FLOW_RESEND_ALL = FLAG(34), /* all that is in flight counts as lost */
	FLOW_AWAITED = FLAG(35),    /* alert the slow path when the first byte or FIN comes */
	FLOW_PACED = FLAG(36),	    /* `rate` applies */
	FLOW_REPORTING = FLAG(37),  /* congestion control wants ECN marks and RTT samples */

	/* Mostly set by the fast path, for the slow path. */
	FLOW_HEARD = FLAG(38),	      /* a segment has come since the slow path cleared this */
	FLOW_NO_READER = FLAG(39),    /* new data can never be read */
	FLOW_WANTS_RESET = FLAG(40),  /* aborted, or data came with no reader */
	FLOW_FAULT = FLAG(41),	      /* the program's arena held invalid values */
	FLOW_WANTS_WINDOW = FLAG(42), /* cwnd has reached cwnd_target */
	FLOW_REPORT = FLAG(43),	      /* there are new samples for congestion control */

	/* The event for the latest bytes waits for the next ACK tick. */
	FLOW_NOTIFY_DELAYED = FLAG(44),

	/* The flow's user has a limit (common/daemons/quota.h). */
	FLOW_RATE_LIMITED = FLAG(45), /* on bandwidth */
	FLOW_CAPPED = FLAG(46),	      /* on memory */

	/* A time-out has doubled the RTO, and no RTT has been measured since. */
	FLOW_BACKED_OFF = FLAG(47),

	/* For undoing a needless reduction of cwnd (fastpath/engine/tcp/undo.c). */
	FLOW_UNDOABLE = FLAG(48), /* struct undo describes the last reduction */
	FLOW_IN_DOUBT = FLAG(49), /* it followed an RTO, which the next ACK may prove spurious */
	FLOW_FRTO = FLAG(50),	  /* F-RTO: send new data first, until the next ACK */
	FLOW_UNDONE = FLAG(51),	  /* the reduction was undone, unknown to congestion control */

	FLOW_HYSTART = FLAG(52),       /* struct hystart is valid */
	FLOW_HYSTART_TIMES = FLAG(53), /* HyStart wants to time the next new segments */

	/* Congestion control reacts to ECN marks, so data may invite them. FLOW_ECN only echoes. */
	FLOW_ECT = FLAG(54),
};

/* The value 1.0 in cwnd_gain and cwnd_beta, which are fixed-point numbers. */
#define GAIN_ONE (1u << 16)
#define JITTER_SCALE 16u
#define INITIAL_WINDOW_SEGMENTS 10u

/* What the sysctls and the route's metrics ask of a flow. The slow path keeps it current. */
struct flow_tuning {
	uint32_t rto_min, rto_max;
	uint16_t initial_window; /* in segments */
	uint16_t dupack_threshold;
	bool dsack, frto, tail_probe, slow_start_after_idle;
};

struct flow {
	/* The first two cache lines hold all that a request or a reply touches. */
	_Alignas(2 * CACHE_LINE) struct spinlock lock;
	uint8_t snd_scale : 4, rcv_scale : 4;
	uint8_t ttl, tos;
	_Atomic uint32_t hash_next;
	uint64_t flags;
	uint32_t local_low, remote_low; /* the last word of each address: all of an IPv4 one */
	uint16_t local_port, remote_port;
	struct mac peer_mac;
	uint16_t mss; /* payload per segment, options deducted */
	uint16_t program, tx_epoch;
	uint32_t endpoint : 20;
	uint32_t interface : 4;
	uint32_t ts_tick : 8; /* the low bits of ts_recent_at */
	uint32_t ts_recent, ts_offset;
	uint32_t rcv_nxt;
	uint32_t rcv_acked; /* rcv_nxt as last told to the peer */
	uint32_t rcv_edge;  /* the furthest right edge of the window that was offered */

	uint32_t rcv_buffer;
	uint32_t snd_una, snd_nxt;
	uint32_t snd_end; /* the end of the bytes that the program has queued */
	uint32_t snd_wnd, snd_wl1;
	uint32_t cwnd;
	uint32_t timer_start;	       /* when the retransmission timer was last restarted */
	uint32_t una_chunk, nxt_chunk; /* the send chunks at snd_una and snd_nxt */
	uint32_t rx_head, rx_tail;     /* the oldest receive chunk, and the one at rcv_nxt */
	uint32_t rtt_seq, rtt_start;
	uint32_t srtt, rttvar; /* microseconds; 0 before the first sample */

	/*
	 * The slow path runs congestion control without seeing each acknowledgement, so it leaves a
	 * plan that the fast path follows. While the flow fills cwnd, cwnd doubles each RTT up to
	 * ssthresh, and then gains cwnd_gain segments each RTT up to a little past cwnd_target. A
	 * loss multiplies cwnd by cwnd_beta.
	 */
	_Alignas(CACHE_LINE) uint32_t ssthresh;
	uint32_t cwnd_target, cwnd_gain, cwnd_fraction, cwnd_beta;
	uint32_t loss_cwnd;  /* cwnd before the last loss */
	uint32_t recoveries; /* how many losses have reduced cwnd */
	uint32_t min_rtt;
	uint32_t quiet_since; /* the time of the last send or SACK, for the tail loss probe */
	/*
	 * The stream position that the program had read up to at the last attempt to grow
	 * rcv_buffer, and the time of that attempt.
	 */
	uint32_t grown_at, grown_time;

	/* Loss recovery, with common/daemons/losses.h. */
	uint32_t range_count, dupacks;
	uint32_t departed; /* bytes in flight that are SACKed, or lost and not yet resent */
	uint32_t recover;
	uint32_t retransmits;
	uint32_t reorder_steps;	    /* RACK's reordering window, in quarters of min_rtt */
	uint32_t reorder_raised_in; /* `recoveries` when that was last raised */
	uint32_t gap_count, latest_beyond, fin_at;
	struct interval duplicate;
	uint32_t challenged_at;

	struct flow_tuning tuning;
	uint32_t ts_recent_at; /* when ts_recent was set, by paws_clock() */
	uint32_t latest_rtt;
	/*
	 * The least RTT since min_rtt was last renewed, which will replace it, and the time of that
	 * renewal.
	 */
	uint32_t next_min_rtt, min_rtt_renewed_at;

	/* For the rate-based algorithms. */
	uint32_t rate;	  /* bytes of payload a millisecond */
	uint64_t send_at; /* when the next segment may leave, in nanoseconds */
	bool pair_begun;  /* the next segment completes a pair, and ignores send_at */
	bool timed_pair;  /* a full segment left together with the one that is being timed */
	uint32_t marked;  /* bytes acknowledged with ECE since the slow path cleared this */
	/* The next four fields use only RTT samples that no delayed ACK can have lengthened. */
	uint32_t last_rtt, earlier_rtt;
	uint32_t least_rtt; /* the minimum since the slow path cleared this */
	/*
	 * How far a sample lies outside the range of its two neighbours, on average, times
	 * JITTER_SCALE.
	 */
	uint32_t jitter;
	uint32_t delay_alarm; /* report a queueing delay above this to the slow path */
	uint32_t report_interval, reported_at;

	struct address local, remote; /* with FLOW_V6 */

	/*
	 * With FLOW_RATE_LIMITED: bytes are booked against the user's rate limit, before they are
	 * sent and after they are received (fastpath/engine/tcp/quota.c).
	 */
	uint64_t tx_due, rx_due; /* when the rate will have paid for the booked bytes */
	uint32_t tx_booked;	 /* bytes that are booked and not yet sent */
	uint32_t rx_booked_to;
	uint32_t rx_allowed_to; /* how far the receive window may reach */
};

static inline void flow_lock(struct flow *flow, enum lock_owner owner)
{
	spin_lock(&flow->lock, RANK_FLOW, owner);
}

static inline bool flow_trylock(struct flow *flow, enum lock_owner owner)
{
	return spin_trylock(&flow->lock, RANK_FLOW, owner);
}

static inline void flow_unlock(struct flow *flow)
{
	spin_unlock(&flow->lock);
}

_Static_assert(offsetof(struct flow, ssthresh) == 2 * CACHE_LINE, "two hot lines");

static inline bool flow_has(const struct flow *flow, uint64_t flags)
{
	return flow->flags & flags;
}

static inline struct tuple flow_tuple(const struct flow *flow)
{
	if (unlikely(flow_has(flow, FLOW_V6)))
		return (struct tuple){ flow->local, flow->remote, flow->local_port,
				       flow->remote_port };
	return (struct tuple){ address_from_v4(flow->local_low), address_from_v4(flow->remote_low),
			       flow->local_port, flow->remote_port };
}

static inline bool flow_matches(const struct flow *flow, const struct tuple *tuple)
{
	if (flow->remote_port != tuple->remote_port || flow->local_port != tuple->local_port ||
	    flow->remote_low != tuple->remote.words[3] || flow->local_low != tuple->local.words[3])
		return false;
	if (likely(!flow_has(flow, FLOW_V6)))
		return address_is_v4(&tuple->remote);
	return address_equal(&flow->remote, &tuple->remote) &&
	       address_equal(&flow->local, &tuple->local);
}

/* The coarse clock by which PAWS ages ts_recent. One tick is 16.8 seconds. */
static inline uint32_t paws_clock(uint64_t now)
{
	return (uint32_t)(now >> 24);
}

/*
 * A peer's timestamps may count microseconds, and then seem to go back after 2^31 of those, which
 * is 128 ticks. So ts_recent is trusted for a little less: 35 minutes, as on Linux.
 */
#define PAWS_TICKS 127

/* PAWS (RFC 7323, section 5). Some peers send 0 in their SYN, and start their clock later. */
static inline bool paws_rejects(uint32_t ts_value, uint32_t ts_recent, const uint32_t *recent_at,
				uint64_t now)
{
	return unlikely(seq_before(ts_value, ts_recent)) && ts_recent &&
	       (int32_t)(paws_clock(now) - *recent_at) < PAWS_TICKS;
}

/*
 * Records the peer's timestamp and the time. The hot cache lines have room for only the low bits of
 * the time, so the full time is written only when those change. If they happen to be equal after 71
 * idle minutes, PAWS stays off until the next tick.
 */
static inline void flow_set_ts_recent(struct flow *flow, uint32_t ts_value, uint64_t now)
{
	flow->ts_recent = ts_value;
	if (unlikely(flow->ts_tick != (uint8_t)paws_clock(now))) {
		flow->ts_recent_at = paws_clock(now);
		flow->ts_tick = (uint8_t)paws_clock(now);
	}
}

/*
 * A connection sends at most one challenge ACK in this time (RFC 5961). The limit applies to
 * unacceptable segments that carry no data.
 */
#define CHALLENGE_INTERVAL (100 * MILLISECOND)

static inline bool may_challenge(uint32_t *last, uint64_t now)
{
	if (*last && (uint32_t)now - *last < CHALLENGE_INTERVAL)
		return false;
	*last = (uint32_t)now;
	return true;
}

/* This function and the next give RCV.NXT and SND.NXT as on the wire, where a FIN counts. */
static inline uint32_t flow_wire_ack(const struct flow *flow)
{
	return flow->rcv_nxt + flow_has(flow, FLOW_FIN_RECEIVED);
}

static inline uint32_t flow_wire_seq(const struct flow *flow)
{
	uint32_t edge = flow->snd_una + flow->snd_wnd;

	/*
	 * A peer that has shrunk its window ignores a segment beyond the new edge, so use the edge.
	 * An excess below one unit of the window scale is only rounding.
	 */
	if (unlikely((int32_t)(flow->snd_nxt - edge) >= 1 << flow->snd_scale))
		return edge;
	return flow->snd_nxt + flow_has(flow, FLOW_FIN_SENT);
}

/* Whether anything is queued or in flight, and so needs a timer. */
static inline bool flow_is_sending(const struct flow *flow)
{
	return flow->snd_una != flow->snd_end ||
	       (flow->flags & (FLOW_FIN_QUEUED | FLOW_FIN_ACKED)) == FLOW_FIN_QUEUED;
}

/* The value for our TCP timestamp option, in milliseconds. */
static inline uint32_t flow_timestamp(const struct flow *flow, uint64_t now)
{
	return (uint32_t)(now / MILLISECOND) + flow->ts_offset;
}

/* Fills in @segment as a pure ACK of the flow. */
static inline void flow_header(const struct flow *flow, uint64_t now, struct segment *segment)
{
	uint32_t window = (flow->rcv_edge - flow->rcv_nxt) >> flow->rcv_scale;

	segment->tuple = flow_tuple(flow);
	segment->seq = flow_wire_seq(flow);
	segment->ack = flow_wire_ack(flow);
	segment->ts_value = flow_timestamp(flow, now);
	segment->ts_echo = flow->ts_recent;
	segment->window = (uint16_t)min_of(window, 0xffffu);
	segment->flags = SEG_ACK | (flow_has(flow, FLOW_MARKED) ? SEG_ECE : 0);
	segment->options = flow_has(flow, FLOW_TIMESTAMPS) ? OPTION_TIMESTAMP : 0;
	segment->ttl = flow->ttl;
	segment->tos = flow->tos;
	segment->peer_mac = flow->peer_mac;
	segment->interface = flow->interface;
	segment->length = segment->sack_count = 0;
}

/* A bound on how much the hosts' own pauses add to an RTT sample. Few samples exceed it. */
static inline uint32_t flow_noise(const struct flow *flow)
{
	return 6 * flow->jitter / JITTER_SCALE;
}

/* The queueing delay in the sample @rtt: what exceeds min_rtt and the hosts' noise. */
static inline uint32_t flow_queueing(const struct flow *flow, uint32_t rtt)
{
	return rtt - min_of(rtt, flow->min_rtt + flow_noise(flow));
}

#define LONGEST_RTT (120 * SECOND)

static inline bool flow_has_echo(const struct flow *flow, const struct segment *ack)
{
	return flow_has(flow, FLOW_TIMESTAMPS) && ack->options & OPTION_TIMESTAMP && ack->ts_echo;
}

/*
 * The round trip that the timestamp in @ack shows, or 0. It is good only to a millisecond, but
 * unlike a timed segment it is also valid after a retransmission (RFC 7323, section 4).
 */
static inline uint32_t flow_echoed_rtt(const struct flow *flow, const struct segment *ack,
				       uint64_t now)
{
	uint64_t rtt = (flow_timestamp(flow, now) - ack->ts_echo) * MILLISECOND;

	if (!flow_has_echo(flow, ack) || rtt > LONGEST_RTT)
		return 0;
	return (uint32_t)max_of(rtt, MILLISECOND);
}

/*
 * Updates srtt and rttvar (RFC 6298, section 2). Only a new sample ends the RTO's back-off (section
 * 5).
 */
static inline void flow_sample_rtt(struct flow *flow, uint32_t sample)
{
	sample = clamp(sample, 1u, (uint32_t)LONGEST_RTT);
	flow->flags &= ~FLOW_BACKED_OFF;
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
