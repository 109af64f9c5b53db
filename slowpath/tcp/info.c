/* TCP_INFO. A field that accel does not measure stays zero. */
#include <errno.h>

#include "slowpath/tcp/conn.h"

/* Linux's value for a threshold that no loss has set yet. */
#define INFINITE_SSTHRESH 0x7fffffff

static uint32_t segments_in(const struct flow *flow, uint32_t bytes)
{
	return (bytes + flow->mss - 1) / flow->mss;
}

static void describe_flow(const struct conn *conn, const struct flow *flow, struct tcp_info *info)
{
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
	info->tcpi_rto = (uint32_t)flow_rto(flow);
	info->tcpi_snd_mss = info->tcpi_rcv_mss = flow->mss;
	info->tcpi_unacked = segments_in(flow, flow->snd_nxt - flow->snd_una);
	info->tcpi_rtt = flow->srtt;
	info->tcpi_rttvar = flow->rttvar;
	info->tcpi_snd_ssthresh = ssthresh < STREAM_MAX ? ssthresh / flow->mss : INFINITE_SSTHRESH;
	info->tcpi_snd_cwnd = flow->cwnd / flow->mss;
	info->tcpi_rcv_space = info->tcpi_rcv_ssthresh = flow->rcv_buffer;
	info->tcpi_total_retrans = flow->retransmits;
	info->tcpi_notsent_bytes = flow->snd_end - flow->snd_nxt;
	info->tcpi_min_rtt = flow->min_rtt;
	info->tcpi_pacing_rate =
		flow_has(flow, FLOW_PACED) ? flow->rate * (SECOND / MILLISECOND) : UINT64_MAX;
	info->tcpi_bytes_acked = conn->bytes_acked + (flow->snd_una - conn->una_seen);
	info->tcpi_bytes_sent = info->tcpi_bytes_acked + (flow->snd_nxt - flow->snd_una);
	info->tcpi_bytes_received = conn->bytes_received + (flow->rcv_nxt - conn->rcv_seen);
	info->tcpi_snd_wnd = flow->snd_wnd;
}

int stack_info(struct stack *stack, struct program *program, uint32_t endpoint,
	       struct tcp_info *info)
{
	struct conn *conn = conn_of_endpoint(program, endpoint);

	if (!conn)
		return -EINVAL;
	if (conn_is_synchronized(conn))
		conn_review(stack, conn);

	*info = (struct tcp_info){
		.tcpi_state = conn->state == CONN_TIME_WAIT ? CONN_CLOSED : conn->state,
		.tcpi_retransmits = (uint8_t)conn->retries,
		.tcpi_probes = (uint8_t)conn->probes,
		.tcpi_backoff = (uint8_t)conn->retries,
		.tcpi_rto = INITIAL_RTO,
		.tcpi_snd_mss = conn->own_mss,
		.tcpi_pmtu = conn->path_mtu ?: conn->route_mtu,
		.tcpi_advmss = conn->own_mss,
		.tcpi_reordering = 3,
	};
	if (conn->flow) {
		spin_lock(&conn->flow->lock, LOCK_SLOW);
		describe_flow(conn, conn->flow, info);
		spin_unlock(&conn->flow->lock);
	}
	return 0;
}
