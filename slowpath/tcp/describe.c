/*
 * Programs, sockets and frames as the listings and captures need them. Nothing here takes a flow's
 * lock, so looking can neither wait for the fast path nor make it wait.
 */
#include "slowpath/tcp/conn.h"

#define PEEK(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)

_Static_assert(LISTED_LISTENER == CONN_LISTEN, "both are numbered as in Linux");

void program_read_stats(const struct program *program, uint64_t stats[STAT_COUNT])
{
	memcpy(stats, program->stats, sizeof(program->stats));
	for (uint32_t core = 0; core < MAX_CORES; core++) {
		stats[STAT_rx_bytes] +=
			load_relaxed(&program->rx_allocator->traffic[core].rx_bytes);
		stats[STAT_tx_bytes] +=
			load_relaxed(&program->rx_allocator->traffic[core].tx_bytes);
	}
}

/*
 * The length of a queue, or 0 if it is impossible. One of the two positions comes from the arena,
 * where the program may have written anything.
 */
static uint32_t queued_between(uint32_t start, uint32_t end)
{
	return end - start <= STREAM_MAX ? end - start : 0;
}

static void describe_flow(const struct conn *conn, struct socket_entry *entry)
{
	struct endpoint *endpoint = owner_endpoint(&conn->owner);
	const struct flow *flow = conn->flow;
	/* Read each queue's start before its end, so that its length cannot come out negative. */
	uint32_t consumed = load_acquire(&endpoint->rx_consumed), received = PEEK(flow->rcv_nxt);
	uint32_t acked = PEEK(flow->snd_una), written = load_acquire(&endpoint->tx.written);

	if (conn_is_synchronized(conn))
		entry->state = (uint8_t)state_of_flags(PEEK(flow->flags));
	entry->receive_queue = queued_between(consumed, received);
	entry->send_queue = queued_between(acked, written);
	entry->rtt = PEEK(flow->srtt);
	entry->retransmissions = PEEK(flow->retransmits);
	entry->bytes_received = conn->bytes_received + (received - conn->rcv_seen);
	entry->bytes_acked = conn->bytes_acked + (acked - conn->una_seen);
}

static bool describe_conn(const struct conn *conn, struct socket_entry *entry)
{
	entry->tuple = conn->tuple;
	entry->state = (uint8_t)conn->state;
	if (conn->flow)
		describe_flow(conn, entry);
	else
		entry->retransmissions = conn->retries;
	return conn->state != CONN_CLOSED && !conn->spare_for;
}

static bool describe_listener(struct stack *stack, struct listener *listener,
			      struct socket_entry *entry)
{
	entry->tuple.local = listener->key.address;
	entry->tuple.local_port = listener->key.port;
	entry->state = LISTED_LISTENER;
	entry->receive_queue = listener_prune(stack, listener);
	entry->send_queue = listener->backlog - 1;
	entry->half_open = listener->half_open_count;
	return listener->enlisted;
}

bool stack_describe(struct stack *stack, struct program *program, uint32_t endpoint,
		    struct socket_entry *entry)
{
	struct owner *owner = id_owner(&program->endpoints, endpoint);

	if (!owner)
		return false;
	/* Clear the padding too, since the entry goes to another process. */
	memset(entry, 0, sizeof(*entry));
	if (owner->is_listener)
		return describe_listener(stack, container_of(owner, struct listener, owner), entry);
	return describe_conn(container_of(owner, struct conn, owner), entry);
}

/* The program that a received frame is meant for, or NULL. */
static const struct program *addressee(struct stack *stack, const uint8_t *frame, uint32_t length)
{
	const struct listener *listener;
	const struct conn *conn;
	struct path_error error;
	struct segment segment;
	struct route route;
	bool opens = false;

	if (wire_parse(frame, length, shm_receiving_mac(stack->shm), CHECKSUM_VERIFIED, &segment) ==
	    WIRE_TCP)
		opens = (segment.flags & (SEG_SYN | SEG_ACK | SEG_RST | SEG_FIN)) == SEG_SYN;
	else if (wire_parse_error(frame, length, shm_receiving_mac(stack->shm), &error))
		segment.tuple = error.tuple;
	else
		return NULL;
	conn = conn_find(stack, &segment.tuple);
	if (conn && !(opens && conn->state == CONN_TIME_WAIT))
		return conn->spare_for ? NULL : conn_program(conn);
	listener = opens ? listener_find(stack, &segment.tuple) : NULL;
	if (!listener)
		return NULL;
	/*
	 * A listener on the wildcard address also matches segments that this host only forwards.
	 * There is no route from their destination address, which tells them apart.
	 */
	path_find_route(stack, &segment.tuple, &listener->key.origin, &listener->owner.settings,
			&route);
	if (route.kind != ROUTE_NETDEV)
		return NULL;
	/*
	 * A SYN that the firewall might keep from the listener is also kept from its user's
	 * captures.
	 */
	if (stack->admission && stack->admission(stack, listener->owner.program, &segment.tuple,
						 APPROACH_IN) != NO_OBJECTION)
		return NULL;
	return listener->owner.program;
}

void stack_capture(struct stack *stack, const uint8_t *frame, uint32_t length)
{
	const struct program *program = addressee(stack, frame, length);

	/* The fast path has already copied the frame to root's captures. */
	if (program && program->user != ROOT_USER)
		captures_offer(&stack->captures, captures_of(&stack->captures, program->user),
			       SLOW_PATH_LANE, &(struct sighting){ frame, length, capture_clock() },
			       stack->stats);
}
