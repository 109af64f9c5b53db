/* A segment for an established flow, in the order of RFC 9293, section 3.10.7.4. */
#include "fastpath/tcp/visit.h"

#define DUPACK_THRESHOLD 3

static bool is_acceptable(const struct flow *flow, const struct segment *segment)
{
	uint32_t end = segment->seq + segment->length + (segment->flags & SEG_FIN);
	uint32_t fin = flow_has(flow, FLOW_FIN_RECEIVED);

	/*
	 * Measured from what the peer was told, so that its acknowledgement still counts. Its FIN
	 * needs no window, so it may be one beyond the edge even if we never saw that FIN.
	 */
	return !seq_before(end, flow->rcv_acked + fin) &&
	       !seq_after(segment->seq, flow->rcv_edge + 1);
}

/*
 * A peer whose idea of our window has shrunk numbers its acknowledgements below rcv_acked. If both
 * ends did so and refused them, each would answer the other for ever, and neither would advance.
 */
static bool is_old_with_new_ack(const struct flow *flow, const struct segment *segment)
{
	return flow->rcv_acked - segment->seq <= flow->rcv_buffer &&
	       seq_after(segment->ack, flow->snd_una);
}

static void grow_window(struct visit *visit, uint32_t acked)
{
	struct flow *flow = visit->flow;
	uint64_t growth = (uint64_t)acked * flow->cwnd_gain + flow->cwnd_fraction;

	if (flow->cwnd < flow->cwnd_target) {
		flow->cwnd = (uint32_t)min_of(flow->cwnd + (growth >> CWND_GAIN_SHIFT),
					      (uint64_t)flow->cwnd_target);
		flow->cwnd_fraction = growth % CWND_GAIN_ONE;
	} else if (!flow_has(flow, FLOW_WANTS_WINDOW)) {
		flow->flags |= FLOW_WANTS_WINDOW;
		visit_alert(visit, SOON);
	}
}

/* NewReno (RFC 6582). Each duplicate also stands for a segment that has left the network. */
static void on_duplicate_ack(struct visit *visit)
{
	struct flow *flow = visit->flow;
	uint32_t segments = (flow->snd_max - flow->snd_una + flow->mss - 1) / flow->mss;

	if (flow_has(flow, FLOW_TIMED_OUT))
		return;
	/* Short segments are more in number than the bytes in flight suggest. */
	flow->dupacks = min_of(flow->dupacks + 1, max_of(segments, (uint32_t)DUPACK_THRESHOLD));
	flow->flags |= FLOW_DUPACKS;
	if (flow->dupacks < DUPACK_THRESHOLD || flow_has(flow, FLOW_RECOVERING))
		return;
	flow->flags |= FLOW_RECOVERING | FLOW_RESEND;
	flow->recover = flow->snd_max;
	flow->recoveries++;
	visit_alert(visit, URGENT);
}

static void continue_recovery(struct flow *flow, uint32_t acked)
{
	if (flow_has(flow, FLOW_RECOVERING | FLOW_TIMED_OUT) &&
	    seq_before(flow->snd_una, flow->recover)) {
		if (flow_has(flow, FLOW_RECOVERING)) {
			/* All but the resent segment had been counted as duplicates. */
			flow->dupacks -= min_of(flow->dupacks, (acked - 1) / flow->mss);
			flow->flags |= FLOW_RESEND;
		}
		return;
	}
	flow->dupacks = 0;
	flow->flags &= ~(FLOW_DUPACKS | FLOW_RECOVERING | FLOW_RESEND | FLOW_TIMED_OUT);
}

static void on_new_ack(struct visit *visit, uint32_t ack)
{
	struct flow *flow = visit->flow;
	uint32_t acked = ack - flow->snd_una;

	sendq_release(visit, ack);
	if (flow_has(flow, FLOW_TIMING) && !seq_before(ack, flow->rtt_seq)) {
		flow->flags &= ~FLOW_TIMING;
		flow_sample_rtt(flow, (uint32_t)visit->engine->now - flow->rtt_start);
	}
	if ((flow->flags & (FLOW_CWND_LIMITED | FLOW_RECOVERING)) == FLOW_CWND_LIMITED)
		grow_window(visit, acked);
	if (ack == flow->snd_max)
		flow->flags &= ~FLOW_CWND_LIMITED;
	if (unlikely(flow_has(flow, FLOW_DUPACKS | FLOW_RECOVERING | FLOW_TIMED_OUT)))
		continue_recovery(flow, acked);
}

void tcp_fin_acked(struct visit *visit)
{
	visit->flow->flags |= FLOW_FIN_ACKED;
	atomic_fetch_or(&visit->endpoint->status, STATUS_FIN_ACKED);
	visit->notify = true;
	visit_alert(visit, flow_has(visit->flow, FLOW_CLOSED) ? SOON : URGENT);
}

/* Returns false for an acknowledgement of something never sent. */
static bool process_ack(struct visit *visit, const struct segment *segment)
{
	struct flow *flow = visit->flow;
	uint32_t ack = segment->ack, window = (uint32_t)segment->window << flow->snd_scale;

	if (unlikely(seq_after(ack, flow->snd_max))) {
		if (ack != flow->snd_max + 1 || !flow_has(flow, FLOW_FIN_SENT))
			return false;
		ack = flow->snd_max;
		if (!flow_has(flow, FLOW_FIN_ACKED))
			tcp_fin_acked(visit);
	}
	if (seq_after(ack, flow->snd_una))
		on_new_ack(visit, ack);
	else if (ack == flow->snd_una && ack != flow->snd_max && !segment->length &&
		 !(segment->flags & SEG_FIN) && window == flow->snd_wnd && window)
		on_duplicate_ack(visit);
	else if (ack != flow->snd_una || seq_before(segment->seq, flow->snd_wl1))
		return true;

	/* Time spent waiting for the window must not count against the next segment. */
	if (unlikely(!flow->snd_wnd) && window)
		flow->timer_start = (uint32_t)visit->engine->now;
	flow->snd_wnd = window;
	flow->snd_wl1 = segment->seq;
	return true;
}

static void process_payload(struct visit *visit, const struct segment *segment)
{
	struct flow *flow = visit->flow;
	uint32_t start = segment->seq, end = start + segment->length;

	if (unlikely(flow_has(flow, FLOW_NO_READER)) && seq_after(end, flow->rcv_nxt)) {
		visit_fail(visit, FLOW_WANTS_RESET);
		return;
	}
	if (unlikely(seq_before(start, flow->rcv_nxt)))
		start = flow->rcv_nxt;
	if (unlikely(seq_after(end, flow->rcv_edge)))
		end = flow->rcv_edge;
	if (unlikely(!seq_before(start, end))) {
		flow->flags |= FLOW_ACK_NOW;
	} else if (unlikely(!recvq_store(visit, start, segment->payload + (start - segment->seq),
					 end - start))) {
		stat_add(visit->engine->stats, dropped_no_buffer, 1);
	} else if (unlikely(start != flow->rcv_nxt)) {
		stat_add(visit->engine->stats, rx_out_of_order, 1);
		gaps_add(flow, start, end);
		/* The sender counts these, so each segment gets its own. */
		tcp_send_ack(visit);
	} else if (unlikely(flow_has(flow, FLOW_GAPS))) {
		recvq_advance(visit, gaps_close(flow, end));
		flow->flags |= FLOW_ACK_NOW;
	} else {
		recvq_advance(visit, end);
		flow->flags |= FLOW_ACK_OWED;
	}
}

void tcp_accept_fin(struct visit *visit)
{
	visit->flow->flags |= FLOW_FIN_RECEIVED;
	atomic_fetch_or(&visit->endpoint->status, STATUS_PEER_FIN);
	visit->notify = true;
	if (flow_has(visit->flow, FLOW_FIN_QUEUED))
		visit_alert(visit, flow_has(visit->flow, FLOW_CLOSED) ? SOON : URGENT);
}

void tcp_input(struct visit *visit, const struct segment *segment)
{
	struct flow *flow = visit->flow;

	if (unlikely(!is_acceptable(flow, segment))) {
		if (is_old_with_new_ack(flow, segment))
			process_ack(visit, segment);
		flow->flags |= FLOW_ACK_NOW;
		return;
	}
	if (unlikely(!process_ack(visit, segment))) {
		flow->flags |= FLOW_ACK_NOW;
		return;
	}
	flow->flags |= FLOW_HEARD;
	/* RFC 7323, section 4.3. */
	if (segment->options & OPTION_TIMESTAMP && !seq_after(segment->seq, flow->rcv_acked) &&
	    !seq_before(segment->ts_value, flow->ts_recent))
		flow->ts_recent = segment->ts_value;

	if (unlikely(flow_has(flow, FLOW_FIN_RECEIVED))) {
		if (segment->length || segment->flags & SEG_FIN)
			flow->flags |= FLOW_ACK_NOW;
		return;
	}
	if (segment->length)
		process_payload(visit, segment);
	if (unlikely(segment->flags & SEG_FIN) && flow_has(flow, FLOW_ACTIVE)) {
		/* A FIN beyond a gap is not kept: the peer sends it again. */
		if (segment->seq + segment->length == flow->rcv_nxt)
			tcp_accept_fin(visit);
		flow->flags |= FLOW_ACK_NOW;
	}
}
