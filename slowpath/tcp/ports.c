/*
 * Ephemeral ports that outgoing connections share when their peers differ, as on Linux. A kernel
 * socket of acceld's own reserves each port, so no program can bind it or release it.
 *
 * The ports are used round robin, so a tuple is not reused until all other ports have had their
 * turn.
 */
#include <stdlib.h>

#include "slowpath/tcp/conn.h"

/*
 * Reserving a port costs as much as a connection, so an unused port is kept this long for the next
 * one.
 */
#define KEEP_UNUSED SECOND

/*
 * After finding this many ports in use towards a peer, reserving a new one is cheaper than
 * searching on.
 */
#define PROBES 64u

struct shared_port {
	/* On `rotation`; on no list once retired; on free_records once closed. */
	struct list rotation_link;
	struct list unused; /* while it has no users */
	uint64_t unused_since;
	uint32_t users;
	int socket;
	uint16_t number;
};

bool ports_init(struct shared_ports *ports)
{
	list_init(&ports->rotation);
	list_init(&ports->unused);
	list_init(&ports->free_records);
	ports->records = calloc(UINT16_MAX, sizeof(*ports->records));
	return ports->records;
}

static struct shared_port *take_record(struct shared_ports *ports)
{
	struct shared_port *port =
		list_first(&ports->free_records, struct shared_port, rotation_link);

	if (port)
		list_remove(&port->rotation_link);
	else if (ports->touched < UINT16_MAX)
		port = &ports->records[ports->touched++];
	return port;
}

static struct shared_port *open_port(struct stack *stack)
{
	struct shared_port *port = take_record(&stack->ports);

	if (!port)
		return NULL;
	*port = (struct shared_port){ 0 };
	do
		port->socket = stack->io->reserve_port(stack, &port->number);
	while (port->socket < 0 && stack_shed_port(stack));
	if (port->socket < 0) {
		list_append(&stack->ports.free_records, &port->rotation_link);
		return NULL;
	}
	list_append(&stack->ports.rotation, &port->rotation_link);
	stack_count(stack, ports_reserved, 1);
	stack_count(stack, ports_shared, 1);
	return port;
}

static void close_port(struct stack *stack, struct shared_port *port)
{
	list_remove(&port->rotation_link);
	list_remove(&port->unused);
	stack->io->release_port(stack, port->socket);
	stack_count(stack, ports_reserved, -1);
	stack_count(stack, ports_shared, -1);
	list_append(&stack->ports.free_records, &port->rotation_link);
}

static void rest(struct stack *stack, struct shared_port *port)
{
	port->unused_since = stack->now;
	list_append(&stack->ports.unused, &port->unused);
	if (!stack->ports.timer.place)
		timer_set(&stack->timers, &stack->ports.timer, stack->now + KEEP_UNUSED);
}

bool stack_tuple_is_free(struct stack *stack, const struct tuple *tuple)
{
	const struct conn *conn = conn_find(stack, tuple);

	return !conn || conn->state == CONN_TIME_WAIT;
}

static struct shared_port *next_free(struct stack *stack, struct tuple tuple, uint64_t probes)
{
	struct list *rotation = &stack->ports.rotation;

	while (probes-- && !list_is_empty(rotation)) {
		struct shared_port *port = list_first(rotation, struct shared_port, rotation_link);

		list_remove(&port->rotation_link);
		list_append(rotation, &port->rotation_link);
		tuple.local_port = port->number;
		if (stack_tuple_is_free(stack, &tuple))
			return port;
	}
	return NULL;
}

/*
 * Reserves new ports until one is free towards the peer. The kernel may offer a port on which accel
 * still has connections from a closed listener.
 */
static struct shared_port *open_free(struct stack *stack, struct tuple tuple)
{
	struct shared_port *port;

	while ((port = open_port(stack))) {
		tuple.local_port = port->number;
		if (stack_tuple_is_free(stack, &tuple))
			break;
		rest(stack, port);
	}
	return port;
}

struct shared_port *port_take(struct stack *stack, struct tuple *tuple, bool insist)
{
	uint64_t count = stack->counts.ports_shared;
	struct shared_port *port = NULL;

	if (count >= stack->ports.round)
		port = next_free(stack, *tuple, PROBES);
	if (!port)
		port = open_free(stack, *tuple);
	if (!port)
		port = next_free(stack, *tuple, insist ? count : PROBES);
	if (port) {
		list_remove(&port->unused);
		port->users++;
		tuple->local_port = port->number;
	}
	return port;
}

void port_put(struct stack *stack, struct shared_port *port)
{
	if (--port->users)
		return;
	if (port->rotation_link.next)
		rest(stack, port);
	else
		close_port(stack, port);
}

void port_retire(struct shared_port *port)
{
	list_remove(&port->rotation_link);
}

void ports_expire(struct stack *stack, uint64_t now)
{
	uint64_t next = NEVER;

	list_for_each(port, &stack->ports.unused, struct shared_port, unused) {
		if (now < port->unused_since + KEEP_UNUSED) {
			next = port->unused_since + KEEP_UNUSED;
			break;
		}
		close_port(stack, port);
	}
	timer_set(&stack->timers, &stack->ports.timer, next);
}
