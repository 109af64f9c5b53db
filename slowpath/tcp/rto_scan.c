/*
 * Finds the flows that need a retransmission timer, by scanning.
 *
 * A flow that answers requests has data in flight only for moments. If the fast path alerted acceld
 * each time, so that it could set a timer, many connections would cost a review for every request.
 * So a flow that has sent lately keeps FLOW_WATCHED, which suppresses the alert, but has no timer.
 * A periodic scan of those flows finds the ones with data in flight.
 */
#include "slowpath/tcp/conn.h"

/*
 * The scan is more frequent than MIN_RTO, and takes no flow with a shorter RTO, so no time-out is
 * ever late.
 */
#define RTO_SCAN_INTERVAL (MIN_RTO / 4 * 3)

/*
 * A flow that has been quiet for this long leaves the scan and alerts acceld again, so an idle flow
 * costs nothing.
 */
#define RTO_SCAN_TIME (2 * SECOND)

static bool has_sent_lately(const struct stack *stack, const struct flow *flow)
{
	/* The fast path's clock may be a little ahead of ours. */
	return (int32_t)((uint32_t)stack->now - flow->timer_start) < (int32_t)RTO_SCAN_TIME;
}

bool rto_scan_add(struct stack *stack, struct conn *conn)
{
	uint64_t limit = conn->owner.settings.user_timeout_ms * MILLISECOND;

	assert_locked(&conn->flow->lock);
	if (conn->closed || (limit && limit < MIN_RTO) || conn->flow->tuning.rto_min < MIN_RTO ||
	    !has_sent_lately(stack, conn->flow))
		return false;
	bitset_add(&stack->rto_scan_flows, flow_id(stack->shm, conn->flow));
	if (!stack->rto_scan_timer.place)
		timer_set(&stack->timers, &stack->rto_scan_timer, stack->now + RTO_SCAN_INTERVAL);
	return true;
}

/*
 * Returns whether the flow stays in the scan. Otherwise its connection is reviewed, which sets a
 * timer if one is needed.
 */
static bool scan_flow(struct stack *stack, uint32_t id)
{
	struct flow *flow = &stack->shm->flows[id];
	struct conn *conn;
	bool stays;

	flow_lock(flow, LOCK_SLOW);
	stays = flow_has(flow, FLOW_ACTIVE) && !flow_is_sending(flow) &&
		has_sent_lately(stack, flow);
	flow_unlock(flow);
	conn = stays ? NULL : id_owner(&stack->flows, id);
	if (conn && conn_is_synchronized(conn))
		conn_review(stack, conn);
	return stays;
}

void rto_scan(struct stack *stack)
{
	uint64_t word;

	for (uint32_t base = 0; (word = bitset_take(&stack->rto_scan_flows, &base)); base += 64) {
		uint64_t staying = 0;

		for_each_bit(bit, word) {
			__builtin_prefetch(&stack->shm->flows[base + bit].lock, 1);
			__builtin_prefetch(&stack->shm->flows[base + bit].timer_start);
		}
		for_each_bit(bit, word)
			staying |= scan_flow(stack, base + bit) ? bit_of(bit) : 0;
		if (staying)
			bitset_add_word(&stack->rto_scan_flows, base, staying);
	}
	if (bitset_pending(&stack->rto_scan_flows) && ids_in_use(&stack->flows))
		timer_set(&stack->timers, &stack->rto_scan_timer, stack->now + RTO_SCAN_INTERVAL);
}
