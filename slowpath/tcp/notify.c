/*
 * Notifies programs of events on their sockets. A program whose sockets have many watchers gets at
 * most about EVENTS_PER_ROUND notifications in a round, and the rest are deferred, so that it
 * cannot monopolise acceld.
 */
#include <stdlib.h>

#include "slowpath/tcp/conn.h"

struct waker {
	struct stack *stack;
	struct program *program;
};

static void wake(void *context, uint32_t ready_set, enum ready_set_sleep how)
{
	struct waker *waker = context;

	waker->stack->io->wake_program(waker->program, ready_set, how);
}

static bool postpone(struct program *program, uint32_t endpoint)
{
	if (!program->postponed)
		program->postponed = calloc(1, sizeof(*program->postponed));
	if (program->postponed)
		bitset_add(program->postponed, endpoint);
	return program->postponed;
}

void program_notify(struct stack *stack, struct program *program, uint32_t endpoint)
{
	uint32_t marks;

	if (program->marks >= EVENTS_PER_ROUND && postpone(program, endpoint))
		return;
	/* This is endpoint_notify()'s fence, between the change and the look at the watchers. */
	full_fence();
	marks = endpoint_notify_unfenced(program->arena, endpoint, wake,
					 &(struct waker){ stack, program });
	if (marks <= FEW_WATCHERS)
		return;
	program->marks += marks;
	if (!program->creditor.next)
		list_append(&stack->creditors, &program->creditor);
}

void notices_end_round(struct stack *stack)
{
	list_for_each(program, &stack->creditors, struct program, creditor) {
		uint32_t endpoint;

		program->marks = 0;
		while (program->postponed && program->marks < EVENTS_PER_ROUND &&
		       bitset_take_in_turn(program->postponed, &program->first_postponed,
					   &endpoint))
			program_notify(stack, program, endpoint);
		if (program->marks < EVENTS_PER_ROUND)
			notices_forget(program);
	}
}

void notices_forget(struct program *program)
{
	list_remove(&program->creditor);
	free(program->postponed);
	program->postponed = NULL;
	program->marks = 0;
}
