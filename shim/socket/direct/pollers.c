/*
 * Which tracked connections a thread may be waiting for in the kernel's poll() or select(). The
 * fast path must not take those over, since their sockets would never wake it.
 *
 * A call that names a tracked connection gets a ticket, and marks each such connection with it. The
 * ticket is void once the call has ended, so the marks need no clearing.
 */
#include "shim/socket/direct/conn.h"

/* If more threads than this are in such calls, the connections of the rest are never taken over. */
#define SLOTS 1024u

/* A slot's count is odd while a call has the slot. A ticket is that count and the slot's index. */
static struct {
	_Alignas(CACHE_LINE) _Atomic uint64_t count;
} slots[SLOTS] SPARSE;

static _Thread_local uint64_t poll_ticket;
static _Thread_local uint32_t last_slot;

static bool is_valid(uint64_t ticket)
{
	return ticket && atomic_load(&slots[ticket % SLOTS].count) == ticket / SLOTS;
}

static uint64_t take_ticket(void)
{
	for (uint32_t tried = 0; tried < SLOTS; tried++, last_slot = (last_slot + 1) % SLOTS) {
		uint64_t count = load_relaxed(&slots[last_slot].count);

		if (count % 2 == 0 &&
		    atomic_compare_exchange_strong(&slots[last_slot].count, &count, count + 1))
			return (count + 1) * SLOTS + last_slot;
	}
	return 0;
}

static void return_ticket(void *call)
{
	const uint64_t ticket = poll_ticket;

	poll_ticket = ((struct poll_call *)call)->outer_ticket;
	if (ticket)
		store_release(&slots[ticket % SLOTS].count, ticket / SLOTS + 1);
}

void tracked_poll_begins(struct poll_call *call)
{
	call->outer_ticket = poll_ticket;
	poll_ticket = 0;
	_pthread_cleanup_push(&call->cleanup, return_ticket, call);
}

long tracked_poll_ends(struct poll_call *call, long result)
{
	_pthread_cleanup_pop(&call->cleanup, true);
	return result;
}

void pollers_mark(struct tracked *conn)
{
	const uint64_t ticket = poll_ticket = poll_ticket ?: take_ticket();

	for (size_t i = 0; ticket && i < ARRAY_SIZE(conn->poll_tickets); i++) {
		uint64_t before = load_relaxed(&conn->poll_tickets[i]);

		if (before == ticket ||
		    (!is_valid(before) &&
		     atomic_compare_exchange_strong(&conn->poll_tickets[i], &before, ticket)))
			return;
	}
	atomic_store(&conn->has_unknown_pollers, true);
}

bool pollers_may_sleep_on(struct tracked *conn)
{
	for (size_t i = 0; i < ARRAY_SIZE(conn->poll_tickets); i++) {
		if (is_valid(atomic_load(&conn->poll_tickets[i])))
			return true;
	}
	return atomic_load(&conn->has_unknown_pollers);
}
