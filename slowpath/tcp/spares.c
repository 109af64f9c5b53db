/*
 * A spare is a connection that is ready but for its SYN. A process that connects to one peer again
 * and again is given several at once, and starts each through the arena, without waiting for us.
 *
 * The process claims one and we take it back by compare-and-swap, so only one of the two succeeds.
 */
#include "slowpath/tcp/conn.h"

bool stack_make_spare(struct stack *stack, struct program *program, uint32_t slot,
		      const struct opening *opening, struct spare *spare)
{
	struct conn *conn = account_has_room_for_spare(program)
				    ? active_open_shared(stack, program, opening, false)
				    : NULL;
	uint32_t id;

	if (!conn)
		return false;
	id = conn->owner.endpoint;
	conn->spare_for = (uint16_t)slot;
	list_append(&stack->spares, &conn->link);
	timer_set(&stack->timers, &conn->timer, stack->now + SPARE_LIFE);
	/* So that it is closed if the process dies. */
	atomic_fetch_or(&program->arena->holders[slot].endpoints[id / 64], bit_of(id));
	*spare = (struct spare){ id, load_relaxed(&owner_endpoint(&conn->owner)->generation) };
	return true;
}

void spare_start(struct stack *stack, struct conn *conn)
{
	conn->spare_for = 0;
	conn->opened_at = conn->heard_at = stack->now;
	stat_add(stack->stats, spares_used, 1);
	active_try(stack, conn);
}

void spare_recall(struct stack *stack, struct conn *conn)
{
	struct holder *holder = &conn->owner.program->arena->holders[conn->spare_for];
	_Atomic uint32_t *requests = &owner_endpoint(&conn->owner)->requests;
	uint32_t id = conn->owner.endpoint, unclaimed = atomic_load(requests) & ~REQUEST_CONNECT;

	if (!atomic_compare_exchange_strong(requests, &unclaimed, unclaimed | REQUEST_CLOSE)) {
		spare_start(stack, conn);
		return;
	}
	atomic_fetch_and(&holder->endpoints[id / 64], ~bit_of(id));
	conn_close(stack, conn);
}

void spares_recall_all(struct stack *stack)
{
	list_for_each(conn, &stack->spares, struct conn, link)
		spare_recall(stack, conn);
}
