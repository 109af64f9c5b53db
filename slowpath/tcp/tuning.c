/*
 * What the sysctls and a route's metrics mean for a connection. A setting that accel does not
 * implement leaves the connection to the kernel. docs/tcp-settings.md lists them all.
 */
#include "slowpath/tcp/conn.h"

/* The values of tcp_ecn with which Linux asks for ECN in its SYNs, as bits. */
#define ECN_REQUESTED (1u << 1 | 1u << 3 | 1u << 4)

/* The bits of tcp_fastopen that turn Fast Open on for every listener. */
#define FASTOPEN_FOR_ALL_LISTENERS 0x402u

/* tcp_early_retrans turns the tail loss probe on from this value up. */
#define TAIL_PROBE_FROM 3u

/* tcp_mtu_probing: start every connection with small segments, and search upwards. */
#define MTU_PROBING_ALWAYS 2u

static const struct cc_algorithm *
algorithm_for(const struct stack *stack, const struct route_metrics *metrics, uint32_t sockets_own)
{
	const struct cc_algorithm *routes = cc_with_id(metrics->congestion);

	if (routes && metrics->congestion_locked)
		return routes;
	return cc_with_id(sockets_own) ?: stack->cc ?: routes ?: &cc_cubic;
}

const struct cc_algorithm *algorithm_of(const struct stack *stack, const struct conn *conn)
{
	return algorithm_for(stack, &conn->metrics, conn->owner.settings.congestion);
}

bool tuning_allows_route(const struct stack *stack, const struct route *route,
			 const struct address *peer)
{
	const struct route_metrics *metrics = &route->metrics;

	if (metrics->unmodelled || route->mtu < path_checked_mtu(peer, route->mtu))
		return false;
	if (metrics->congestion_unknown && (metrics->congestion_locked || !stack->cc))
		return false;
	/* A locked MTU and ip_no_pmtu_disc both ask for IPv4 packets that routers may fragment. */
	return !address_is_v4(peer) || !(metrics->mtu_locked || stack->sysctls.ip_no_pmtu_disc);
}

bool tuning_allows_path(const struct stack *stack, const struct route *route,
			const struct address *peer)
{
	return tuning_allows_route(stack, route, peer) &&
	       stack->sysctls.tcp_mtu_probing != MTU_PROBING_ALWAYS;
}

/* @listener is the one that would take the connection, or NULL if that is on another host. */
static bool is_modelled(const struct stack *stack, const struct route *route,
			const struct address *peer, const struct listener *listener)
{
	const struct sysctls *sysctls = &stack->sysctls;

	/*
	 * tcp_migrate_req concerns only SO_REUSEPORT groups, whose members have a key with no
	 * cookie.
	 */
	if (listener && !listener->key.cookie && sysctls->tcp_migrate_req)
		return false;
	if (!tuning_allows_path(stack, route, peer))
		return false;
	if (!listener)
		return !(ECN_REQUESTED & bit_of(sysctls->tcp_ecn)) ||
		       algorithm_for(stack, &route->metrics, CONGESTION_DEFAULT)->needs_ecn;
	return !sysctls->tcp_fwmark_accept && !sysctls->tcp_reflect_tos &&
	       (sysctls->tcp_fastopen & FASTOPEN_FOR_ALL_LISTENERS) != FASTOPEN_FOR_ALL_LISTENERS;
}

bool tuning_allows(struct stack *stack, struct program *program, const struct route *route,
		   const struct address *peer, const struct listener *listener)
{
	bool modelled = is_modelled(stack, route, peer, listener);

	program_count(stack, program, kernel_tuning, !modelled);
	return modelled;
}

bool stack_lacks_ecn(const struct stack *stack)
{
	return stack->cc && stack->cc->needs_ecn &&
	       !(ECN_REQUESTED & bit_of(stack->sysctls.tcp_ecn));
}

void tuning_begin(const struct stack *stack, struct conn *conn, const struct route *route)
{
	const struct sysctls *sysctls = &stack->sysctls;

	conn->metrics = route->metrics;
	conn->rto_min = sysctls->tcp_rto_min_us;
	conn->rto_max = (uint32_t)clamp(sysctls->tcp_rto_max_ms * MILLISECOND, SECOND, MAX_RTO);
	conn->options = OPTION_MSS | (sysctls->tcp_timestamps ? OPTION_TIMESTAMP : 0) |
			(sysctls->tcp_sack ? OPTION_SACK : 0) |
			(sysctls->tcp_window_scaling ? OPTION_SCALE : 0);
	/* This value asks for timestamps without a random offset. */
	if (sysctls->tcp_timestamps == 2)
		conn->ts_offset = 0;
}

struct flow_tuning tuning_of(const struct stack *stack, const struct conn *conn)
{
	const struct route_metrics *metrics = &conn->metrics;
	const struct sysctls *sysctls = &stack->sysctls;
	uint64_t rto_min = metrics->rto_min_ms ? metrics->rto_min_ms * MILLISECOND : conn->rto_min;

	return (struct flow_tuning){
		/* acceld's timers count milliseconds. */
		.rto_min = (uint32_t)clamp(rto_min, MILLISECOND, conn->rto_max),
		.rto_max = conn->rto_max,
		.initial_window = metrics->initcwnd ?: INITIAL_WINDOW_SEGMENTS,
		.dupack_threshold = (uint16_t)clamp(metrics->reordering ?: sysctls->tcp_reordering,
						    1u, 0xffffu),
		.dsack = sysctls->tcp_dsack,
		.frto = sysctls->tcp_frto,
		.tail_probe = sysctls->tcp_early_retrans >= TAIL_PROBE_FROM,
		.slow_start_after_idle = sysctls->tcp_slow_start_after_idle,
	};
}

uint16_t advertised_mss_of(const struct conn *conn)
{
	return min_of(conn->own_mss, conn->metrics.advmss ?: conn->own_mss);
}

uint8_t default_ttl(const struct stack *stack, uint32_t interface, const struct address *peer)
{
	return (uint8_t)(address_is_v4(peer) ? stack->sysctls.ip_default_ttl
					     : stack->hop_limits[interface]);
}

uint8_t ttl_of(const struct stack *stack, const struct conn *conn)
{
	uint8_t own = address_is_v4(&conn->tuple.remote) ? (uint8_t)conn->owner.settings.ttl : 0;

	return own ?: conn->metrics.hoplimit ?: default_ttl(stack, conn->interface, &conn->tuple.remote);
}
