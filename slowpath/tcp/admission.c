/*
 * Puts connections to the stack's admission check, which stands for the firewall, and leaves or
 * hands those that it refuses to the kernel.
 */
#include <errno.h>

#include "slowpath/tcp/conn.h"

static enum reason ask(struct stack *stack, struct program *program, const struct tuple *tuple,
		       enum approach approach)
{
	return stack->admission ? stack->admission(stack, program, tuple, approach) : NO_OBJECTION;
}

static bool counted(struct stack *stack, struct program *program, enum reason objection)
{
	if (objection != NO_OBJECTION)
		program_count_reason(stack, program, STAT_kernel_stdio, objection);
	return objection == NO_OBJECTION;
}

bool admission_allows_syn(struct stack *stack, struct listener *listener, const struct tuple *tuple)
{
	return counted(stack, listener->owner.program,
		       ask(stack, listener->owner.program, tuple, APPROACH_IN));
}

bool stack_may_connect(struct stack *stack, struct program *program, const struct tuple *tuple)
{
	return counted(stack, program, ask(stack, program, tuple, APPROACH_OUT));
}

bool admission_allows_connect(struct stack *stack, struct conn *conn)
{
	enum reason objection = ask(stack, conn->owner.program, &conn->tuple, APPROACH_OUT);

	if (objection != NO_OBJECTION)
		conn_hand_back(stack, conn, objection);
	return objection == NO_OBJECTION;
}

static enum reason objection_to_keep(struct stack *stack, const struct conn *conn)
{
	return ask(stack, NULL, &conn->tuple, conn->origin.outgoing ? APPROACH_OUT : APPROACH_IN);
}

/*
 * Hands a refused connection back. If that fails it is reset, since it must not go on bypassing the
 * firewall.
 */
static void evict(struct stack *stack, struct conn *conn, enum reason objection)
{
	if (conn_hand_back(stack, conn, objection) && conn_is_synchronized(conn))
		conn_abort(stack, conn, ECONNRESET);
}

bool admission_keeps(struct stack *stack, struct conn *conn)
{
	enum reason objection = objection_to_keep(stack, conn);

	if (objection != NO_OBJECTION)
		evict(stack, conn, objection);
	return objection == NO_OBJECTION;
}

/*
 * Whether a review has to check @conn. Spares and incoming handshakes are checked at their next
 * step anyway, and a connection that the program has closed delivers no more data.
 */
static bool is_in_use(const struct conn *conn)
{
	return !conn->closed && !conn->spare_for &&
	       (conn->state == CONN_SYN_SENT || conn_is_synchronized(conn));
}

static struct conn *first_refused(struct stack *stack, struct conn *conn)
{
	while (conn && (!is_in_use(conn) || objection_to_keep(stack, conn) == NO_OBJECTION))
		conn = conn->hash_next;
	return conn;
}

bool stack_begin_review(struct stack *stack)
{
	stack->buckets_to_review = stack->counts.connections ? FLOW_BUCKETS : 0;
	return stack->buckets_to_review;
}

bool stack_review(struct stack *stack)
{
	struct conn *conn = NULL;
	struct tuple tuple;

	/*
	 * Search from the start of the bucket each time: it may have changed since the last call.
	 */
	while (stack->buckets_to_review &&
	       !(conn = first_refused(stack, stack->conns[stack->buckets_to_review - 1])))
		stack->buckets_to_review--;
	if (!conn)
		return false;
	/* The connection may have ended already, with the fast path's alert still unread. */
	tuple = conn->tuple;
	if (conn_is_synchronized(conn))
		conn_review(stack, conn);
	conn = conn_find(stack, &tuple);
	if (conn && is_in_use(conn))
		admission_keeps(stack, conn);
	return true;
}
