/* The path to a connection's peer: its MTU, ICMP errors, and changes of routes and neighbours. */
#include <errno.h>

#include "slowpath/tcp/conn.h"

/* The default of Linux's net.ipv4.route.min_pmtu, and the least that IPv6 allows. */
#define LEAST_MTU_V4 552u
#define LEAST_MTU_V6 1280u

/* The least that Linux lets tcp_min_snd_mss be. */
#define LEAST_MSS 48u

#define HAND_BACK_RETRY (500 * MILLISECOND)

void path_find_route(struct stack *stack, const struct tuple *tuple,
		     const struct socket_origin *origin, const struct tcp_settings *settings,
		     struct route *route)
{
	uint32_t tos = address_is_v4(&tuple->remote) ? settings->tos : settings->traffic_class;

	stack->io->route(
		stack, &(struct route_query){ *tuple, *origin, (uint8_t)(tos & ~ECN_MASK) }, route);
}

/* How long a path MTU is believed (RFC 1191, section 6.3). */
static uint64_t path_mtu_life(const struct stack *stack, const struct conn *conn)
{
	return SECOND * (address_is_v4(&conn->tuple.remote) ? stack->sysctls.mtu_expires_v4
							    : stack->sysctls.mtu_expires_v6);
}

uint16_t path_segment_size(const struct stack *stack, const struct conn *conn)
{
	uint32_t mtu = min_of(conn->route_mtu, conn->path_mtu ?: MTU_MAX);
	uint32_t fits =
		min_of(mtu - header_bytes_to(&conn->tuple.remote), conn->black_hole_mss ?: mtu);
	uint32_t size = min_of((uint32_t)min_of(conn->own_mss, conn->peer_mss),
			       max_of(fits, stack->sysctls.tcp_min_snd_mss));

	return (uint16_t)(size - (conn->options & OPTION_TIMESTAMP ? TIMESTAMP_BYTES : 0));
}

uint16_t path_checked_mtu(const struct address *peer, uint32_t mtu)
{
	return (uint16_t)clamp(mtu, address_is_v4(peer) ? LEAST_MTU_V4 : LEAST_MTU_V6, MTU_MAX);
}

/*
 * Updates the flow from the path. If the MSS has shrunk, the segments in flight were dropped for
 * their size, so they are resent with no cut of cwnd.
 */
static void apply_path(struct stack *stack, struct conn *conn)
{
	struct flow *flow = conn->flow;
	uint16_t size = path_segment_size(stack, conn);
	bool shrunk;

	flow_lock(flow, LOCK_SLOW);
	shrunk = size < flow->mss;
	flow->mss = size;
	flow->peer_mac = conn->peer_mac;
	flow->ttl = ttl_of(stack, conn);
	flow->tuning = tuning_of(stack, conn);
	flow_unlock(flow);
	if (shrunk)
		flow_request(stack, flow, FLOW_RESEND_ALL);
}

/* RFC 4821, section 7.7. Unlike Linux, accel does not search for a larger size afterwards. */
void path_suspect_black_hole(const struct stack *stack, struct conn *conn)
{
	uint32_t size = stack->sysctls.tcp_base_mss;

	assert_locked(&conn->flow->lock);
	if (conn->black_hole_mss)
		size = max_of(min_of(size, conn->black_hole_mss / 2u),
			      stack->sysctls.tcp_mtu_probe_floor);
	conn->black_hole_mss = (uint16_t)clamp(size, LEAST_MSS, MTU_MAX);
	conn->flow->mss = path_segment_size(stack, conn);
}

static struct path_memory *memory_of(struct stack *stack, const struct conn *conn)
{
	return &stack->paths[ntohl(conn->tuple.remote.words[3]) % PATH_MEMORIES];
}

void path_recall(struct stack *stack, struct conn *conn)
{
	const struct path_memory *memory = memory_of(stack, conn);

	if (address_equal(&memory->peer, &conn->tuple.remote) &&
	    stack->now - memory->learnt_at < path_mtu_life(stack, conn)) {
		conn->path_mtu = memory->mtu;
		conn->path_mtu_at = memory->learnt_at;
	}
}

void path_review(struct stack *stack, struct conn *conn)
{
	if (conn->path_mtu && stack->now - conn->path_mtu_at >= path_mtu_life(stack, conn)) {
		conn->path_mtu = 0;
		apply_path(stack, conn);
	}
}

/* RFC 5927: an ICMP error counts only if it quotes a sequence number that is in flight. */
static bool is_in_flight(struct conn *conn, uint32_t seq)
{
	struct flow *flow = conn->flow;
	bool found;

	if (!flow)
		return !conn->pending && seq == conn->snd_nxt - 1;
	flow_lock(flow, LOCK_SLOW);
	found = seq - flow->snd_una < flow->snd_nxt - flow->snd_una;
	flow_unlock(flow);
	return found;
}

void path_on_error(struct stack *stack, const struct path_error *error)
{
	struct conn *conn = conn_find(stack, &error->tuple);
	uint32_t least = address_is_v4(&error->tuple.remote) ? stack->sysctls.min_pmtu : 0;
	uint16_t mtu = path_checked_mtu(&error->tuple.remote, max_of(error->mtu, least));

	if (!conn || conn->spare_for || conn->state == CONN_TIME_WAIT ||
	    !is_in_flight(conn, error->seq))
		return;
	if (error->error != EMSGSIZE) {
		/*
		 * For an established connection this is a soft error, reported only if the
		 * connection times out (RFC 1122).
		 */
		if (conn->flow)
			conn->soft_error = error->error;
		else
			conn_end(stack, conn, error->error);
		return;
	}
	if (conn->flow && mtu < (conn->path_mtu ?: conn->route_mtu)) {
		conn->path_mtu = mtu;
		conn->path_mtu_at = stack->now;
		*memory_of(stack, conn) =
			(struct path_memory){ conn->tuple.remote, stack->now, mtu };
		stat_add(stack->stats, path_mtu_reductions, 1);
		apply_path(stack, conn);
	}
	/*
	 * The path MTU is below min_pmtu. Linux then lets routers fragment its packets, which accel
	 * cannot do.
	 */
	if (address_is_v4(&error->tuple.remote) && error->mtu < mtu && conn_is_synchronized(conn))
		conn_hand_back(stack, conn, REASON_route);
}

static struct conn *synchronized_conn(struct stack *stack, uint32_t flow)
{
	struct conn *conn = id_owner(&stack->flows, flow);

	return conn && conn_is_synchronized(conn) ? conn : NULL;
}

void stack_neighbour(struct stack *stack, uint32_t interface, const struct address *address,
		     const struct mac *mac)
{
	for (uint32_t id = 1; mac && id <= stack->flows.highest; id++) {
		struct conn *conn = synchronized_conn(stack, id);

		if (conn && conn->interface == interface &&
		    address_equal(&conn->next_hop, address)) {
			conn->peer_mac = *mac;
			apply_path(stack, conn);
		}
	}
	list_for_each(conn, &stack->unresolved, struct conn, link) {
		if (conn->interface != interface || !address_equal(&conn->next_hop, address))
			continue;
		list_remove(&conn->link);
		if (mac) {
			conn->peer_mac = *mac;
			conn->opened_at = conn->retries ? conn->opened_at : stack->now;
			send_segment(stack, conn, SEG_SYN);
		} else {
			conn_end(stack, conn, EHOSTUNREACH);
		}
	}
}

/*
 * Hands @conn back. If the kernel is short of memory, sets a timer to try again, since no other
 * event would.
 */
static void hand_back_or_retry(struct stack *stack, struct conn *conn, enum reason reason)
{
	if (conn_hand_back(stack, conn, reason) == -ENOBUFS)
		timer_set(&stack->timers, &stack->routes_timer, stack->now + HAND_BACK_RETRY);
}

/* A connection that is closed, and has no socket in reserve, finishes on its old route. */
void path_follow_route(struct stack *stack, struct conn *conn)
{
	struct route route;
	struct mac mac;

	path_find_route(stack, &conn->tuple, &conn->origin, &conn->owner.settings, &route);
	if (route.kind != ROUTE_NETDEV || route.interface != conn->interface) {
		if (!conn->closed || conn->way_back.socket)
			hand_back_or_retry(stack, conn, REASON_route);
		return;
	}
	conn->metrics = route.metrics;
	if (!address_equal(&conn->next_hop, &route.next_hop)) {
		conn->next_hop = route.next_hop;
		conn->path_mtu = conn->black_hole_mss = 0;
		if (stack->io->neighbour(stack, conn->interface, &conn->next_hop, &mac))
			conn->peer_mac = mac;
	}
	conn->route_mtu = path_checked_mtu(&conn->tuple.remote, route.mtu);
	apply_path(stack, conn);
	if (!conn->closed && !tuning_allows_route(stack, &route, &conn->tuple.remote))
		hand_back_or_retry(stack, conn, REASON_tuning);
}

void stack_routes_changed(struct stack *stack)
{
	spares_recall_all(stack);
	for (uint32_t id = 1; id <= stack->flows.highest; id++) {
		struct conn *conn = synchronized_conn(stack, id);

		if (conn)
			path_follow_route(stack, conn);
	}
}
