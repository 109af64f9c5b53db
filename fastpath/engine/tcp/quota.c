/*
 * Holds flows to their users' limits (common/daemons/quota.h).
 *
 * Each user has a virtual clock for each direction: the time at which the rate will have paid for
 * all bytes booked so far. A flow books a few bytes at a time, which advances that clock, and waits
 * until they are paid for. So the flows of all cores and programs are served in the order of their
 * bookings, and none has to poll.
 */
#include "fastpath/engine/tcp/flow_ctx.h"

#define BOOKING_TIME MILLISECOND
#define LARGEST_BOOKING (64 * KIB)

/*
 * Linux would have sent an aborting program's last bytes before its reset, so those may leave this
 * long before they are paid for.
 */
#define ABORT_GRACE SECOND

static struct quota *quota_of(const struct flow_ctx *ctx)
{
	return &ctx->engine->shm->quotas[ctx->rx_allocator->quota];
}

/* Raises a limit of @bytes to two segments, since less could stall a flow of jumbo frames. */
static uint32_t at_least_two_segments(const struct flow *flow, uint32_t bytes)
{
	return max_of(bytes, 2u * flow->mss);
}

static uint64_t rate_of(const struct flow_ctx *ctx)
{
	return flow_has(ctx->flow, FLOW_RATE_LIMITED) ? load_relaxed(&quota_of(ctx)->rate) : 0;
}

/*
 * Books @bytes, and returns when they are paid for. Up to @burst of the user's unused time counts
 * as credit.
 */
static uint64_t book(const struct flow_ctx *ctx, enum direction direction, uint32_t bytes,
		     uint64_t burst)
{
	uint64_t rate = rate_of(ctx), now, earliest, cost, before, after;
	_Atomic uint64_t *paid_at;

	if (!rate)
		return 0;
	now = ctx->engine->now;
	earliest = (now - min_of(burst, now)) * NS_PER_US;
	cost = (bytes * SECOND * NS_PER_US + rate - 1) / rate;
	paid_at = &quota_of(ctx)->paid_at[direction];
	before = load_relaxed(paid_at);
	do
		after = max_of(before, earliest) + cost;
	while (!atomic_compare_exchange_weak(paid_at, &before, after));
	stat_add(ctx->engine->stats, bandwidth_waits, after / NS_PER_US > now);
	return after / NS_PER_US;
}

/* Whether the time @due has come. If not, sets the flow's timer for it. */
static bool time_has_come(struct flow_ctx *ctx, uint64_t due)
{
	uint64_t now = ctx->engine->now;

	if (due > now)
		flow_ctx_later(ctx, (uint32_t)min_of(due - now, SECOND));
	return due <= now;
}

/* If fewer than @length bytes are booked, this books what is ready to send, within bounds. */
bool quota_allows(struct flow_ctx *ctx, uint32_t length)
{
	struct flow *flow = ctx->flow;
	uint64_t grace = flow_has(flow, FLOW_ABORTING) ? ABORT_GRACE : 0;

	if (flow->tx_booked < length) {
		uint64_t rate = rate_of(ctx) ?: MOST_RATE;
		uint32_t booking =
			(uint32_t)clamp(rate * (grace / 2 ?: BOOKING_TIME) / SECOND,
					(uint64_t)LEAST_GRANT, (uint64_t)LARGEST_BOOKING);
		uint32_t more = min_of(sendq_ready(flow), at_least_two_segments(flow, booking)) -
				flow->tx_booked;

		flow->tx_due = book(ctx, SENDING, more, QUOTA_BURST);
		flow->tx_booked += more;
	}
	if (time_has_come(ctx, flow->tx_due - min_of(grace, flow->tx_due)))
		return true;
	/*
	 * With nothing in flight, waiting for the rate is no loss, so keep the RTO from expiring.
	 */
	if (flow->snd_una == flow->snd_nxt)
		flow->timer_start = (uint32_t)ctx->engine->now;
	return false;
}

static uint32_t within_cap(const struct flow_ctx *ctx, uint32_t space)
{
	uint32_t cap = load_relaxed(&quota_of(ctx)->buffer_cap);

	if (!flow_has(ctx->flow, FLOW_CAPPED) || !cap)
		return space;
	cap = at_least_two_segments(ctx->flow, cap);
	return min_of(space, cap - min_of(ctx->flow->rcv_nxt - ctx->rx_consumed, cap));
}

static void open_if_paid(struct flow_ctx *ctx)
{
	struct flow *flow = ctx->flow;
	uint64_t now = ctx->engine->now;

	if (now >= flow->rx_due)
		flow->rx_allowed_to =
			flow->rx_booked_to +
			at_least_two_segments(flow,
					      quota_window_grant(quota_of(ctx), flow->srtt, now));
}

/*
 * Received bytes cannot be delayed, so the window's right edge stays put until they are paid for.
 */
uint32_t quota_window(struct flow_ctx *ctx, uint32_t space)
{
	struct flow *flow = ctx->flow;

	space = within_cap(ctx, space);
	if (!flow_has(flow, FLOW_RATE_LIMITED))
		return space;
	open_if_paid(ctx);
	if (seq_after(flow->rcv_nxt, flow->rx_booked_to)) {
		/* Credit one more RTT, which the peer spent waiting for the window to open. */
		flow->rx_due = book(ctx, RECEIVING, flow->rcv_nxt - flow->rx_booked_to,
				    QUOTA_BURST + min_of((uint64_t)flow->srtt, SECOND));
		flow->rx_booked_to = flow->rcv_nxt;
		open_if_paid(ctx);
	}
	time_has_come(ctx, flow->rx_due);
	return seq_after(flow->rx_allowed_to, flow->rcv_nxt)
		       ? min_of(space, flow->rx_allowed_to - flow->rcv_nxt)
		       : 0;
}
