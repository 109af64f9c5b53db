/* Continues a connection that the kernel has opened, from the state of its muted socket. */
#include <errno.h>

#include "slowpath/tcp/conn.h"

/*
 * How far the timestamp clock is put forward, in milliseconds, so that it cannot step back. The
 * kernel rounds it down to an even number, and its ticks are not in phase with the daemons'.
 */
#define TIMESTAMP_LEAD 2u

struct conn *takeover_begin(struct stack *stack, struct program *program,
			    const struct opening *opening)
{
	const struct tcp_settings settings = settings_checked(&opening->settings);
	struct time_wait *waiting = time_wait_find(stack, &opening->tuple);
	struct conn *conn;
	struct mac mac;

	if (waiting)
		time_wait_end(stack, waiting);
	if (conn_find(stack, &opening->tuple) ||
	    !stack->io->neighbour(stack, opening->route.interface, &opening->route.next_hop, &mac))
		return NULL;
	conn = conn_create(stack, &opening->tuple, &opening->route, &settings, CONN_ESTABLISHED);
	if (!conn)
		return NULL;
	conn->origin = opening->origin;
	conn->peer_mac = mac;
	account_add_conn(conn, program);
	return conn;
}

void takeover_cancel(struct stack *stack, struct conn *conn)
{
	conn->closed = true;
	conn_end(stack, conn, 0);
}

static void learn(struct conn *conn, const struct kernel_tcp *state)
{
	conn->snd_nxt = state->snd_nxt;
	conn->rcv_nxt = state->rcv_nxt;
	conn->snd_wnd = state->snd_wnd;
	conn->options = state->options;
	conn->snd_scale = state->snd_scale;
	conn->rcv_scale = state->rcv_scale;
	conn->peer_mss = max_of(state->mss, SMALLEST_PEER_MSS);
	conn->ecn = state->ecn;
	conn->ts_offset =
		state->timestamp + TIMESTAMP_LEAD - (uint32_t)(state->timestamp_at / MILLISECOND);
	conn->bytes_acked = state->bytes_acked;
	conn->bytes_received = state->bytes_received;
}

/* The window that the kernel has offered must not shrink, unless the user's limits demand it. */
static void keep_receive_window(struct conn *conn, const struct kernel_tcp *state)
{
	struct flow *flow = conn->flow;
	uint32_t window = min_of(state->rcv_wnd, min_of(0xffffu << flow->rcv_scale,
							LARGEST_BUFFER - state->unread_length));

	if (flow_has(flow, FLOW_RATE_LIMITED | FLOW_CAPPED))
		return;
	flow->rcv_edge = flow->rcv_nxt + window;
	if (flow_has(flow, FLOW_FIXED_BUFFER))
		return;
	flow->rcv_buffer = max_of(flow->rcv_buffer, window + state->unread_length);
	store_relaxed(&owner_endpoint(&conn->owner)->receive_buffer, flow->rcv_buffer);
}

static uint32_t bytes_in(const struct flow *flow, uint32_t segments)
{
	return (uint32_t)min_of((uint64_t)max_of(segments, 2u) * flow->mss, (uint64_t)STREAM_MAX);
}

static void keep_path_estimates(struct stack *stack, struct conn *conn,
				const struct kernel_tcp *state)
{
	struct flow *flow = conn->flow;

	flow->srtt = min_of(state->srtt, (uint32_t)LONGEST_RTT);
	flow->rttvar = flow->srtt ? min_of(state->rttvar, (uint32_t)LONGEST_RTT) : 0;
	flow->min_rtt = flow->next_min_rtt = state->min_rtt;
	flow->cwnd = bytes_in(flow, state->cwnd);
	flow->ssthresh = bytes_in(flow, state->ssthresh);
	flow->retransmits = state->retransmits;
	conn->algorithm->start(&conn->cc, flow, stack->now);
}

static bool give_flow(struct stack *stack, struct program *program, struct conn *conn,
		      const struct kernel_tcp *state)
{
	bool filled;

	if (!owner_attach(&conn->owner, program, &conn->tuple) || !flow_create(stack, conn))
		return false;
	flow_lock(conn->flow, LOCK_SLOW);
	filled = flow_put_unread(stack, conn, state->unread, state->unread_length);
	keep_receive_window(conn, state);
	keep_path_estimates(stack, conn, state);
	flow_unlock(conn->flow);
	return filled;
}

int takeover_finish(struct stack *stack, struct program *program, struct conn *conn,
		    const struct kernel_tcp *state, struct way_back way_back)
{
	learn(conn, state);
	if (!give_flow(stack, program, conn, state)) {
		takeover_cancel(stack, conn);
		return -ENOBUFS;
	}
	conn->way_back = way_back;
	program_count(stack, program, connections_taken_over, 1);
	program_count(stack, program, rx_bytes, (int)state->unread_length);
	program_count(stack, program, takeovers_without_ecn,
		      algorithm_of(stack, conn)->needs_ecn && !conn->ecn);
	owner_report(stack, &conn->owner, STATUS_CONNECTED, 0);
	/* The muted socket may owe the peer a delayed ACK. */
	flow_request(stack, conn->flow, FLOW_ACK_NOW);
	flow_activate(stack, conn);
	return (int)conn->owner.endpoint;
}

void takeover_release_socket(struct stack *stack, struct conn *conn, bool lives_on)
{
	if (conn->way_back.muted)
		stack->io->release_muted(stack, conn, lives_on);
	conn->way_back.muted = 0;
}
