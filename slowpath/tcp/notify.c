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

static bool defer(struct program *program, uint32_t endpoint)
{
	if (!program->deferred)
		program->deferred = calloc(1, sizeof(*program->deferred));
	if (program->deferred)
		bitset_add(program->deferred, endpoint);
	return program->deferred;
}

void program_notify(struct stack *stack, struct program *program, uint32_t endpoint)
{
	uint32_t events;

	if (program->events >= EVENTS_PER_ROUND && defer(program, endpoint))
		return;
	/* This is endpoint_notify()'s fence, between the change and the look at the watchers. */
	full_fence();
	events = endpoint_notify_unfenced(program->arena, endpoint, wake,
					  &(struct waker){ stack, program });
	if (events <= FEW_WATCHERS)
		return;
	program->events += events;
	if (!program->throttled_link.next)
		list_append(&stack->throttled_programs, &program->throttled_link);
}

void deferred_events_deliver(struct stack *stack)
{
	list_for_each(program, &stack->throttled_programs, struct program, throttled_link) {
		uint32_t endpoint;

		program->events = 0;
		while (program->deferred && program->events < EVENTS_PER_ROUND &&
		       bitset_take_round_robin(program->deferred, &program->first_deferred,
					       &endpoint))
			program_notify(stack, program, endpoint);
		if (program->events < EVENTS_PER_ROUND)
			deferred_events_free(program);
	}
}

void deferred_events_free(struct program *program)
{
	list_remove(&program->throttled_link);
	free(program->deferred);
	program->deferred = NULL;
	program->events = 0;
}
