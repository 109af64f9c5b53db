/* The slow path's rounds, and what concerns all connections at once. */
#include <errno.h>
#include <stdlib.h>

#include "slowpath/tcp/conn.h"

#define PORTS 65536

/* The timers that belong to no connection. */
#define OWN_TIMERS 5

/* A round handles at most this many frames, so that programs' requests are not starved. */
#define FRAMES_PER_ROUND 256

bool stack_init(struct stack *stack, struct daemon_shm *shm, const struct stack_io *io)
{
	stack->io = io;
	stack->shm = shm;
	stack->stats = &shm->slow_stats;
	stack->sysctls = sysctls_defaults();
	for (uint32_t place = 0; place < MAX_INTERFACES; place++)
		stack->hop_limits[place] = DEFAULT_HOP_LIMIT;
	stack->flows.limit = MAX_FLOWS;
	list_init(&stack->unresolved);
	list_init(&stack->spares);
	list_init(&stack->throttled_programs);
	stack->conns = calloc(FLOW_BUCKETS, sizeof(struct conn *));
	stack->listeners = calloc(PORTS, sizeof(struct listener *));
	stack->timers.heap = calloc(1 + MAX_CONNECTIONS + OWN_TIMERS, sizeof(struct timer *));
	return ports_init(&stack->ports) && time_wait_init(&stack->time_waits) && stack->conns &&
	       stack->listeners && stack->timers.heap;
}

void stack_free(struct stack *stack)
{
	free(stack->conns);
	free(stack->listeners);
	free(stack->timers.heap);
	free(stack->ports.records);
	time_wait_free(&stack->time_waits);
	id_alloc_free(&stack->flows);
	id_alloc_free(&stack->accounts.quotas);
}

void stack_refresh_sysctls(struct stack *stack, uint64_t max_age)
{
	if (stack->io->refresh_sysctls)
		stack->io->refresh_sysctls(stack, max_age);
}

static void on_timer(struct stack *stack, struct conn *conn)
{
	if (conn_is_synchronized(conn))
		conn_review(stack, conn);
	else if (conn->spare_for)
		spare_recall(stack, conn);
	else if (conn->state == CONN_SYN_SENT)
		active_on_timer(stack, conn);
	else
		passive_on_timer(stack, conn);
}

void stack_serve(struct stack *stack)
{
	struct daemon_shm *shm = stack->shm;
	struct bitset_scan scan = { 0 };
	struct ring_slot *slot;
	struct timer *timer;
	uint32_t id;

	while (bitset_next(&shm->attention, &scan, &id)) {
		struct conn *conn = id_owner(&stack->flows, id);

		if (conn && conn_is_synchronized(conn))
			conn_review(stack, conn);
	}
	for (int i = 0; i < FRAMES_PER_ROUND && (slot = ring_peek(&shm->exceptions)); i++) {
		stack_input(stack, slot->interface % MAX_INTERFACES, slot->frame,
			    min_of(slot->length, RING_FRAME_MAX));
		ring_pop(&shm->exceptions);
	}
	if (timers_next(&stack->timers) <= stack->now)
		stack_refresh_sysctls(stack, SYSCTLS_AGE_FOR_TIMERS);
	while ((timer = timers_expire(&stack->timers, stack->now))) {
		if (timer == &stack->ports.timer)
			ports_expire(stack, stack->now);
		else if (timer == &stack->time_waits.timer)
			time_wait_expire(stack, stack->now);
		else if (timer == &stack->rto_scan_timer)
			rto_scan(stack);
		else if (timer == &stack->routes_timer)
			stack_routes_changed(stack);
		else if (timer == &stack->accounts.timer)
			accounts_review(stack);
		else
			on_timer(stack, container_of(timer, struct conn, timer));
	}
	deferred_events_deliver(stack);
}

bool stack_has_work(struct stack *stack)
{
	return bitset_pending(&stack->shm->attention) || ring_peek(&stack->shm->exceptions) ||
	       !list_is_empty(&stack->throttled_programs);
}

void stack_fast_path_died(struct stack *stack)
{
	for (uint32_t id = 0; id <= stack->flows.highest; id++) {
		struct conn *conn = id_owner(&stack->flows, id);
		struct flow *flow = &stack->shm->flows[id];

		if (conn)
			flow_mend(conn);
		/*
		 * The fast path died with this flow locked, so the record of gaps and SACKs may be
		 * half written. Drop it: both sides retransmit.
		 */
		if (load_relaxed(&flow->lock.owner)) {
			flow->gap_count = flow->range_count = 0;
			flow->flags &= ~FLOW_GAPS;
			flow->flags |= FLOW_RESEND_ALL;
		}
		spin_force_unlock(&flow->lock);
		flow->flags &= ~FLOW_ACK_LISTED;
		if (conn)
			spin_force_unlock(&conn->owner.program->rx_allocator->lock);
	}
}

/*
 * The dead fast path may have taken kicks without acting, or owed alerts and wake-ups, so repeat
 * them for every flow.
 */
void stack_fast_path_started(struct stack *stack)
{
	for (uint32_t id = 1; id <= stack->flows.highest; id++) {
		struct conn *conn = id_owner(&stack->flows, id);

		if (!conn)
			continue;
		flow_kick(stack, conn->flow);
		bitset_add(&stack->shm->attention, id);
		owner_report(stack, &conn->owner, 0, 0);
	}
}

void stack_abort_all(struct stack *stack)
{
	for (uint32_t port = 0; port < PORTS; port++) {
		while (stack->listeners[port])
			listener_stop(stack, stack->listeners[port]);
	}
	time_wait_expire(stack, NEVER);
	for (uint32_t bucket = 0; bucket < FLOW_BUCKETS; bucket++) {
		while (stack->conns[bucket])
			conn_abort(stack, stack->conns[bucket], ECONNRESET);
	}
	ports_expire(stack, NEVER);
}
