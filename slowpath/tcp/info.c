/* TCP_INFO. The fields that would need a count or a clock for each segment stay zero. */
#include <errno.h>

#include "slowpath/tcp/conn.h"

/* Linux's value for a threshold that no loss has set yet. */
#define INFINITE_SSTHRESH 0x7fffffff

static uint32_t segments_in(const struct flow *flow, uint32_t bytes)
{
	return (bytes + flow->mss - 1) / flow->mss;
}

static void describe_losses(const struct stack *stack, const struct flow *flow,
			    struct tcp_info *info)
{
	const struct sent_range *ranges = stack->shm->losses[flow_id(stack->shm, flow)].ranges;
	uint32_t start = flow->snd_una;

	/* Without SACK, Linux counts duplicate acknowledgements here. */
	info->tcpi_sacked = flow->dupacks;
	for (uint32_t i = 0; i < min_of(flow->range_count, MAX_RANGES); start = ranges[i++].end) {
		uint32_t segments = segments_in(flow, ranges[i].end - start);

		info->tcpi_sacked += ranges[i].kind == RANGE_SACKED ? segments : 0;
		info->tcpi_lost += ranges[i].kind == RANGE_LOST || ranges[i].kind == RANGE_RESENT
					   ? segments
					   : 0;
		info->tcpi_retrans += ranges[i].kind == RANGE_RESENT ? segments : 0;
	}
}

/*
 * The time from @then to @now. The fast path's clock may be a little ahead of ours, which gives 0.
 */
static uint32_t elapsed(uint32_t now, uint32_t then)
{
	return then - now < SECOND ? 0 : now - then;
}

static void describe_times(const struct stack *stack, const struct conn *conn,
			   struct tcp_info *info)
{
	struct endpoint *endpoint = owner_endpoint(&conn->owner);
	const struct flow *flow = conn->flow;
	uint32_t now_ms = (uint32_t)(stack->now / MILLISECOND);
	uint32_t since_ack = elapsed(now_ms, load_relaxed(&endpoint->acked_at_ms));
	/*
	 * Sending a new segment sets one of these two times. They are microseconds, and wrap after
	 * 71 minutes.
	 */
	uint32_t sent =
		seq_after(flow->rtt_start, flow->quiet_since) ? flow->rtt_start : flow->quiet_since;

	info->tcpi_last_data_recv = elapsed(now_ms, load_relaxed(&endpoint->received_at_ms));
	info->tcpi_last_ack_recv = min_of(since_ack, info->tcpi_last_data_recv);
	/* With nothing in flight, the last segment left one round trip before its acknowledgement.
	 */
	if (flow->snd_nxt == flow->snd_una)
		info->tcpi_last_data_sent = since_ack + flow->srtt / MILLISECOND;
	else
		info->tcpi_last_data_sent = elapsed((uint32_t)stack->now, sent) / MILLISECOND;
}

/*
 * The flow lags behind the program's writes and shutdown(), which must show in TCP_INFO at once. So
 * those are read from the endpoint.
 */
static void describe_sending(const struct conn *conn, struct tcp_info *info)
{
	struct endpoint *endpoint = owner_endpoint(&conn->owner);
	const struct flow *flow = conn->flow;
	uint64_t flags = flow->flags;

	if (load_acquire(&endpoint->requests) & REQUEST_SHUT_WRITE && !(flags & FLOW_FIN_QUEUED))
		flags |= FLOW_FIN_QUEUED | (flags & FLOW_FIN_RECEIVED ? 0 : FLOW_FIN_FIRST);
	info->tcpi_state = state_of_flags(flags);
	info->tcpi_unacked = segments_in(flow, flow->snd_nxt - flow->snd_una);
	info->tcpi_notsent_bytes = load_acquire(&endpoint->tx.written) - flow->snd_nxt +
				   ((flags & (FLOW_FIN_QUEUED | FLOW_FIN_SENT)) == FLOW_FIN_QUEUED);
}

static void describe_flow(const struct conn *conn, const struct flow *flow, struct tcp_info *info)
{
	uint64_t acked = conn->bytes_acked + (flow->snd_una - conn->una_seen);
	uint32_t ssthresh = flow->ssthresh;

	info->tcpi_ca_state = flow_has(flow, FLOW_TIMED_OUT)	? TCP_CA_Loss
			      : flow_has(flow, FLOW_RECOVERING) ? TCP_CA_Recovery
			      : flow_has(flow, FLOW_SCOREBOARD) ? TCP_CA_Disorder
								: TCP_CA_Open;
	info->tcpi_options = (conn->options & OPTION_TIMESTAMP ? TCPI_OPT_TIMESTAMPS : 0) |
			     (conn->options & OPTION_SCALE ? TCPI_OPT_WSCALE : 0) |
			     (conn->options & OPTION_SACK ? TCPI_OPT_SACK : 0) |
			     (conn->ecn ? TCPI_OPT_ECN : 0);
	info->tcpi_snd_wscale = flow->snd_scale;
	info->tcpi_rcv_wscale = flow->rcv_scale;
	info->tcpi_rto = (uint32_t)backed_off(conn, conn_rto(conn), conn->backoff);
	info->tcpi_backoff = (uint8_t)conn_doublings(conn);
	info->tcpi_reordering = flow->tuning.dupack_threshold;
	info->tcpi_snd_mss = info->tcpi_rcv_mss = flow->mss;
	info->tcpi_rtt = flow->srtt;
	info->tcpi_rttvar = flow->rttvar;
	info->tcpi_snd_ssthresh = ssthresh < STREAM_MAX ? ssthresh / flow->mss : INFINITE_SSTHRESH;
	info->tcpi_snd_cwnd = flow->cwnd / flow->mss;
	info->tcpi_rcv_space = info->tcpi_rcv_ssthresh = flow->rcv_buffer;
	info->tcpi_total_retrans = flow->retransmits;
	info->tcpi_min_rtt = flow->min_rtt;
	info->tcpi_pacing_rate =
		flow_has(flow, FLOW_PACED) ? flow->rate * (SECOND / MILLISECOND) : UINT64_MAX;
	info->tcpi_bytes_sent = acked + (flow->snd_nxt - flow->snd_una);
	/* Linux counts each FIN, and the SYN of an outgoing connection. */
	info->tcpi_bytes_acked = acked + conn->origin.outgoing + flow_has(flow, FLOW_FIN_ACKED);
	info->tcpi_bytes_received = conn->bytes_received + (flow->rcv_nxt - conn->rcv_seen) +
				    flow_has(flow, FLOW_FIN_RECEIVED);
	info->tcpi_ato = info->tcpi_bytes_received ? MILLISECOND : 0;
	info->tcpi_snd_wnd = flow->snd_wnd;
}

int stack_info(struct stack *stack, struct program *program, uint32_t endpoint,
	       struct conn_info *whole)
{
	struct conn *conn = conn_of_endpoint(program, endpoint);
	struct tcp_info *info = &whole->tcp;

	if (!conn)
		return -EINVAL;
	if (conn_is_synchronized(conn))
		conn_review(stack, conn);

	*whole = (struct conn_info){ .timestamp = (uint32_t)(stack->now / MILLISECOND) +
						  conn->ts_offset };
	*info = (struct tcp_info){
		.tcpi_state = conn->state == CONN_TIME_WAIT ? CONN_CLOSED : conn->state,
		.tcpi_retransmits = (uint8_t)conn->retries,
		.tcpi_probes = (uint8_t)conn->probes,
		.tcpi_backoff = (uint8_t)conn->retries,
		.tcpi_rto = INITIAL_RTO,
		.tcpi_snd_mss = conn->own_mss,
		.tcpi_pmtu = conn->path_mtu ?: conn->route_mtu,
		.tcpi_advmss = advertised_mss_of(conn),
		.tcpi_reordering = 3,
		.tcpi_max_pacing_rate = UINT64_MAX,
	};
	if (conn->flow) {
		flow_lock(conn->flow, LOCK_SLOW);
		describe_flow(conn, conn->flow, info);
		describe_times(stack, conn, info);
		if (conn_is_synchronized(conn)) {
			describe_sending(conn, info);
			describe_losses(stack, conn->flow, info);
		}
		whole->receive_window = conn->flow->rcv_edge - conn->flow->rcv_nxt;
		flow_unlock(conn->flow);
	}
	return 0;
}
