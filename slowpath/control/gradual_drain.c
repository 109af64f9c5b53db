#include "slowpath/control/gradual_drain.h"

#include "slowpath/tcp/conn.h"

/* So few take some tens of milliseconds. */
#define FEW_CONNECTIONS 256

/* A program that takes longer to fetch a socket is not waited for. */
#define FETCH_TIME (5 * MILLISECOND)

static bool will_be_fetched(struct stack *stack, uint32_t flow)
{
	struct conn *conn = id_owner(&stack->flows, flow);

	return conn && conn->replacement >= 0 && !conn->collected &&
	       (load_relaxed(&owner_endpoint(&conn->owner)->watchers) ||
		load_relaxed(&owner_endpoint(&conn->owner)->watcher_words));
}

static struct conn *next_to_move(struct thinning *thinning, struct stack *stack)
{
	while (thinning->last_flow < stack->flows.highest) {
		struct conn *conn = id_owner(&stack->flows, ++thinning->last_flow);

		if (conn && conn_is_synchronized(conn) && !conn->listener && !conn->closed)
			return conn;
	}
	return NULL;
}

uint64_t thinning_serve(struct thinning *thinning, struct stack *stack, uint32_t fd_limit)
{
	typeof(*thinning->latest) *oldest = &thinning->latest[thinning->oldest];
	struct conn *conn;

	if (!thinning->last_flow && ids_in_use(&stack->flows) <= FEW_CONNECTIONS)
		return NEVER;
	if (stack->now < oldest->at + FETCH_TIME && will_be_fetched(stack, oldest->flow))
		return oldest->at + FETCH_TIME;
	conn = next_to_move(thinning, stack);
	if (!conn)
		return NEVER;
	/* Sockets that nobody fetches pile up here. The departure itself keeps none. */
	if (conn_hand_back(stack, conn, -1, REASON_stopping) ||
	    conn->replacement >= (int)fd_limit) {
		thinning->last_flow = MAX_FLOWS;
		return NEVER;
	}
	oldest->flow = thinning->last_flow;
	oldest->at = stack->now;
	thinning->oldest = (thinning->oldest + 1) % THINNING_WINDOW;
	return stack->now;
}
