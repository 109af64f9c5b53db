#include "slowpath/tcp/time_wait.h"

#include <sys/mman.h>

#include "slowpath/tcp/conn.h"

/* When the table becomes empty, it gives its pages back if it has held this many records. */
#define RECORDS_WORTH_A_TRIM 1024u

struct time_wait {
	struct list link; /* on by_age or unused */
	uint64_t since;
	struct shared_port *port; /* as in struct conn, like `reservation` */
	int reservation;
	uint32_t hash_next; /* an index plus one, or 0 */
	struct tuple tuple;
	uint32_t snd_nxt, rcv_nxt;
	uint32_t ts_offset, ts_recent, ts_recent_at;
	uint32_t challenged_at;
	struct mac peer_mac;
	uint16_t window;
	uint8_t options, ttl, tos, interface;
	bool has_placeholder;
};

struct time_wait_memory {
	/* The head of each hash chain: an index plus one, or 0. */
	uint32_t buckets[MAX_TIME_WAIT];
	struct time_wait records[MAX_TIME_WAIT];
};

bool time_wait_init(struct time_wait_table *table)
{
	void *memory = mmap(NULL, sizeof(*table->memory), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	table->memory = memory == MAP_FAILED ? NULL : memory;
	list_init(&table->by_age[false]);
	list_init(&table->by_age[true]);
	list_init(&table->unused);
	return table->memory;
}

void time_wait_free(struct time_wait_table *table)
{
	if (table->memory)
		munmap(table->memory, sizeof(*table->memory));
}

/* Returns the link that leads to the record for @tuple, or the 0 at the end of its chain. */
static uint32_t *link_to(struct stack *stack, const struct tuple *tuple)
{
	struct time_wait_memory *memory = stack->time_waits.memory;
	uint32_t *link = &memory->buckets[tuple_hash(stack->shm, tuple) % MAX_TIME_WAIT];

	while (*link && memcmp(&memory->records[*link - 1].tuple, tuple, sizeof(*tuple)) != 0)
		link = &memory->records[*link - 1].hash_next;
	return link;
}

struct time_wait *time_wait_find(struct stack *stack, const struct tuple *tuple)
{
	uint32_t found = *link_to(stack, tuple);

	return found ? &stack->time_waits.memory->records[found - 1] : NULL;
}

static struct time_wait *oldest(struct stack *stack, bool has_placeholder)
{
	return list_first(&stack->time_waits.by_age[has_placeholder], struct time_wait, link);
}

static uint64_t deadline_of(const struct stack *stack, const struct time_wait *record)
{
	return record ? record->since + stack->time_wait : NEVER;
}

static void arm_timer(struct stack *stack)
{
	uint64_t first = deadline_of(stack, oldest(stack, false));
	uint64_t second = deadline_of(stack, oldest(stack, true));

	timer_set(&stack->timers, &stack->time_waits.timer, min_of(first, second));
}

static void start_waiting(struct stack *stack, struct time_wait *record)
{
	record->since = stack->now;
	list_remove(&record->link);
	list_append(&stack->time_waits.by_age[record->has_placeholder], &record->link);
	arm_timer(stack);
}

bool stack_shed_port(struct stack *stack)
{
	struct time_wait *record = oldest(stack, true);

	if (record)
		time_wait_end(stack, record);
	return record;
}

bool time_wait_make_room(struct stack *stack)
{
	uint32_t most = min_of(stack->sysctls.tcp_max_tw_buckets, MAX_TIME_WAIT);
	struct time_wait *record = oldest(stack, false) ?: oldest(stack, true);

	if (record && stack->counts.connections_time_wait >= most)
		time_wait_end(stack, record);
	return most;
}

void time_wait_add(struct stack *stack, const struct conn *conn)
{
	struct time_wait_table *table = &stack->time_waits;
	struct time_wait *record = list_first(&table->unused, struct time_wait, link);
	struct segment ack;

	if (record)
		list_remove(&record->link);
	else
		record = &table->memory->records[table->touched++];
	header_without_flow(stack, conn, SEG_ACK, &ack);
	*record = (struct time_wait){
		.reservation = -1,
		.tuple = conn->tuple,
		.snd_nxt = conn->snd_nxt,
		.rcv_nxt = conn->rcv_nxt,
		.ts_offset = conn->ts_offset,
		.ts_recent = conn->ts_recent,
		.ts_recent_at = conn->ts_recent_at,
		.challenged_at = conn->challenged_at,
		.peer_mac = conn->peer_mac,
		.window = ack.window,
		.options = ack.options,
		.ttl = ack.ttl,
		.tos = ack.tos,
		.interface = ack.interface,
		.has_placeholder = conn->reservation >= 0,
	};
	*link_to(stack, &conn->tuple) = (uint32_t)(record - table->memory->records) + 1;
	stack_count(stack, connections_time_wait, 1);
	start_waiting(stack, record);
}

void time_wait_take_over(struct stack *stack, const struct conn *conn)
{
	struct time_wait *record = time_wait_find(stack, &conn->tuple);

	record->port = conn->port;
	record->reservation = conn->reservation;
}

static void remove_record(struct stack *stack, struct time_wait *record)
{
	struct time_wait_table *table = &stack->time_waits;

	*link_to(stack, &record->tuple) = record->hash_next;
	list_remove(&record->link);
	list_append(&table->unused, &record->link);
	stack_count(stack, connections_time_wait, -1);
	arm_timer(stack);
	if (!oldest(stack, false) && !oldest(stack, true) &&
	    table->touched >= RECORDS_WORTH_A_TRIM) {
		madvise(table->memory, sizeof(*table->memory), MADV_DONTNEED);
		list_init(&table->unused);
		table->touched = 0;
	}
}

void time_wait_remove(struct stack *stack, const struct conn *conn)
{
	remove_record(stack, time_wait_find(stack, &conn->tuple));
}

void time_wait_end(struct stack *stack, struct time_wait *record)
{
	struct conn *conn = conn_find(stack, &record->tuple);

	if (conn && conn->state == CONN_TIME_WAIT) {
		conn_end(stack, conn, 0);
		return;
	}
	stack->io->steer_flow(stack, &record->tuple, record->interface, false);
	release_local_port(stack, record->reservation, record->port);
	stack_count(stack, connections, -1);
	remove_record(stack, record);
}

void time_wait_expire(struct stack *stack, uint64_t now)
{
	for (int has_placeholder = 0; has_placeholder <= 1; has_placeholder++) {
		struct time_wait *record;

		while ((record = oldest(stack, has_placeholder)) &&
		       deadline_of(stack, record) <= now)
			time_wait_end(stack, record);
	}
	arm_timer(stack);
}

static void send_ack(struct stack *stack, const struct time_wait *record)
{
	const struct conn *conn = conn_find(stack, &record->tuple);
	const struct segment ack = {
		.tuple = record->tuple,
		.seq = record->snd_nxt,
		.ack = record->rcv_nxt,
		.ts_value = (uint32_t)(stack->now / MILLISECOND) + record->ts_offset,
		.ts_echo = record->ts_recent,
		.window = record->window,
		.flags = SEG_ACK,
		.options = record->options,
		.ttl = record->ttl,
		.tos = record->tos,
		.interface = record->interface,
		.peer_mac = record->peer_mac,
	};

	transmit_segment(stack, conn ? conn_program(conn) : NULL, &ack);
}

bool time_wait_input(struct stack *stack, struct time_wait *record, const struct segment *segment)
{
	bool stamped = record->options & segment->options & OPTION_TIMESTAMP;
	bool old = stamped && paws_rejects(segment->ts_value, record->ts_recent,
					   &record->ts_recent_at, stack->now);
	bool newer = !seq_before(segment->seq, record->rcv_nxt) ||
		     (stamped && seq_after(segment->ts_value, record->ts_recent));

	/*
	 * A newer SYN may reopen the tuple (RFC 6191). A SYN-ACK answers a SYN that the kernel has
	 * sent from this tuple, so it ends TIME_WAIT too.
	 */
	if (segment->flags & SEG_SYN && !(segment->flags & SEG_RST) && newer &&
	    (!old || segment->flags & SEG_ACK)) {
		time_wait_end(stack, record);
		return true;
	}
	/*
	 * A client whose SYN we have answered with the old connection's ACK sends this reset, and
	 * then connects at its next try. With tcp_rfc1337 it has to wait for the end of TIME_WAIT.
	 */
	if (segment->flags & SEG_RST && segment->seq == record->rcv_nxt && !old &&
	    !stack->sysctls.tcp_rfc1337) {
		time_wait_end(stack, record);
		return false;
	}
	if (segment->flags & SEG_RST || !(segment->length || segment->flags & (SEG_FIN | SEG_SYN)))
		return false;
	if (segment->flags & SEG_FIN && segment->seq + segment->length + 1 == record->rcv_nxt) {
		start_waiting(stack, record);
		send_ack(stack, record);
	} else if (may_challenge(&record->challenged_at, stack->now)) {
		send_ack(stack, record);
	} else {
		stat_add(stack->stats, dropped_rate_limit, 1);
	}
	return false;
}
