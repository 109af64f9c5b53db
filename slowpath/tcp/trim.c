/* Trims a program's pool of receive chunks (common/trim.h). */
#include "slowpath/tcp/conn.h"

/* The ledger is not locked, so @id is only a hint until the flow confirms it. */
static void take_back_if_idle(struct stack *stack, struct program *program, uint32_t id)
{
	struct ledger *ledger = program->ledger;
	struct conn *conn = id_owner(&stack->flows, ledger->chunks[id].flow);
	struct flow *flow;

	if (!conn || conn->owner.program != program)
		return;
	flow = conn->flow;
	spin_lock(&flow->lock, LOCK_SLOW);
	if ((flow->flags & (FLOW_ACTIVE | FLOW_GAPS)) == FLOW_ACTIVE && flow->rx_head == id &&
	    trim_is_idle(&conn->rcv_at_trim, flow->rcv_nxt) &&
	    load_acquire(&owner_endpoint(&conn->owner)->rx_consumed) == flow->rcv_nxt) {
		flow->rx_head = flow->rx_tail = 0;
		ledger_free(ledger, program->arena, id, 0, LOCK_SLOW);
	}
	spin_unlock(&flow->lock);
}

/* The list is out of the pool meanwhile, so that the fast path need not wait for the kernel. */
static void free_pages(struct program *program, bool large)
{
	struct ledger *ledger = program->ledger;
	struct chunk_class *class = &ledger->classes[large];
	uint64_t unused[SMALL_CHUNKS / 64] = { 0 };
	uint32_t first, last = 0;

	spin_lock(&ledger->lock, LOCK_SLOW);
	first = class->free;
	class->free = 0;
	spin_unlock(&ledger->lock);
	for (uint32_t id = first; id; id = ledger->chunks[id].next) {
		uint32_t index = id - first_of_class(large);

		if (index >= size_of_class(large) || unused[index / 64] & bit_of(index))
			break;
		unused[index / 64] |= bit_of(index);
		last = id;
	}
	if (!last)
		return;
	trim_pages(&program->arena->store, RX_POOL, large, unused);
	spin_lock(&ledger->lock, LOCK_SLOW);
	ledger->chunks[last].next = class->free;
	class->free = first;
	spin_unlock(&ledger->lock);
}

static struct chunk_class class_of(struct ledger *ledger, bool large)
{
	struct chunk_class class;

	spin_lock(&ledger->lock, LOCK_SLOW);
	class = ledger->classes[large];
	spin_unlock(&ledger->lock);
	return class;
}

bool stack_free_spare_pages(struct program *program)
{
	struct chunk_class small, large;
	uint32_t freed;

	ledger_recall(program->ledger, program->arena, LOCK_SLOW);
	small = class_of(program->ledger, false);
	large = class_of(program->ledger, true);
	freed = small.taken - small.used + large.taken - large.used;
	if (freed == program->freed_at_squeeze)
		return false;
	program->freed_at_squeeze = freed;
	free_pages(program, false);
	free_pages(program, true);
	return true;
}

void stack_trim(struct stack *stack, struct program *program)
{
	struct chunk_class small = class_of(program->ledger, false);

	if (!trim_is_quiet(&program->trim, small.taken) || small.touched <= 2 * TRIM_CHUNKS)
		return;
	for (uint32_t id = 1; small.used > TRIM_CHUNKS && id <= small.touched; id++)
		take_back_if_idle(stack, program, id);
	small = class_of(program->ledger, false);
	if (trim_pages_are_due(&program->trim, small.taken, small.used))
		free_pages(program, false);
}
