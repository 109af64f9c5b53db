#include "slowpath/control/gradual_drain.h"

#include "slowpath/tcp/conn.h"

/* Up to this many connections are drained in one go, which takes some tens of milliseconds. */
#define FEW_CONNECTIONS 256

/* How long to wait for a program to collect a kernel socket before moving the next connection. */
#define COLLECT_TIME (5 * MILLISECOND)

/* Whether a kernel socket waits to be collected, and a ready set watches its endpoint. */
static bool will_be_collected(struct stack *stack, uint32_t flow)
{
	struct conn *conn = id_owner(&stack->flows, flow);

	return conn && conn->replacement >= 0 && !conn->collected &&
	       (load_relaxed(&owner_endpoint(&conn->owner)->watchers) ||
		load_relaxed(&owner_endpoint(&conn->owner)->watcher_words));
}

static struct conn *next_to_move(struct gradual_drain *gradual_drain, struct stack *stack)
{
	while (gradual_drain->last_flow < stack->flows.highest) {
		struct conn *conn = id_owner(&stack->flows, ++gradual_drain->last_flow);

		if (conn && conn_is_synchronized(conn) && !conn->listener && !conn->closed)
			return conn;
	}
	return NULL;
}

uint64_t gradual_drain_serve(struct gradual_drain *gradual_drain, struct stack *stack,
			     uint32_t fd_limit)
{
	typeof(*gradual_drain->latest) *oldest = &gradual_drain->latest[gradual_drain->oldest];
	struct conn *conn;

	if (!gradual_drain->last_flow && ids_in_use(&stack->flows) <= FEW_CONNECTIONS)
		return NEVER;
	if (stack->now < oldest->at + COLLECT_TIME && will_be_collected(stack, oldest->flow))
		return oldest->at + COLLECT_TIME;
	conn = next_to_move(gradual_drain, stack);
	if (!conn)
		return NEVER;
	/*
	 * Sockets that nobody collects use up acceld's descriptors. In that case, or after a
	 * failure, leave the rest to drain.c, which keeps no socket open.
	 */
	if (conn_hand_back(stack, conn, REASON_stopping) || conn->replacement >= (int)fd_limit) {
		gradual_drain->last_flow = MAX_FLOWS;
		return NEVER;
	}
	oldest->flow = gradual_drain->last_flow;
	oldest->at = stack->now;
	gradual_drain->oldest = (gradual_drain->oldest + 1) % GRADUAL_DRAIN_WINDOW;
	return stack->now;
}
