/* Holds a flow to the rate that the slow path has set. Only flows with FLOW_PACED come here. */
#include "fastpath/tcp/visit.h"

#define NS_PER_US 1000u

/* How much lateness of the fast path a flow may make up for. */
#define CATCH_UP_TIME 100u

static uint64_t nanoseconds_for(const struct flow *flow, uint32_t bytes)
{
	return (uint64_t)bytes * MILLISECOND * NS_PER_US / max_of(flow->rate, 1u);
}

bool pacing_allows(struct visit *visit)
{
	uint64_t due = visit->flow->send_at / NS_PER_US, now = visit->engine->now;

	if (due > now)
		visit_later(visit, (uint32_t)min_of(due - now, SECOND));
	return due <= now;
}

void pacing_charge(struct visit *visit, uint32_t length)
{
	struct flow *flow = visit->flow;

	flow->send_at = max_of(flow->send_at, (visit->engine->now - CATCH_UP_TIME) * NS_PER_US) +
			nanoseconds_for(flow, length);
}

/* The peer waited for the @later bytes before it answered, and they left at our pace. */
uint32_t pacing_correct_rtt(const struct flow *flow, uint32_t sample, uint32_t later)
{
	uint64_t waited = nanoseconds_for(flow, later) / NS_PER_US;

	return waited + flow->min_rtt < sample ? sample - (uint32_t)waited
					       : min_of(sample, flow->min_rtt);
}
