/*
 * Tells programs which of their sockets have events. Events are queued until the end of a round:
 * one fence then serves them all, a ready set's cache lines move between CPUs only once, and a
 * thread that wakes finds all of its work.
 */
#include "fastpath/engine/engine.h"

struct waking {
	struct engine *engine;
	uint32_t program;
};

void engine_wake(struct engine *engine)
{
	for (uint32_t i = 0; i < engine->wake_count; i++) {
		const struct wake *wake = &engine->wakes[i];

		engine->io->wake_program(engine, wake->program, wake->ready_set, wake->how);
	}
	engine->wake_count = 0;
}

static void defer_wake(void *context, uint32_t ready_set, enum ready_set_sleep how)
{
	struct waking *waking = context;
	struct engine *engine = waking->engine;

	if (engine->wake_count == MAX_WAKES)
		engine_wake(engine);
	engine->wakes[engine->wake_count++] = (struct wake){ waking->program, ready_set, how };
}

COLD static void defer_event(struct engine *engine, uint32_t program, uint32_t endpoint)
{
	bitset_add(&engine->shm->rx_allocators[program].deferred_events, endpoint);
	engine_defer_work(engine, program);
}

COLD static void count_notifications(struct engine *engine, uint32_t program,
				     uint32_t notifications)
{
	engine->programs[program].notifications += notifications;
	engine_defer_work(engine, program);
}

ALWAYS_INLINE void notify_watchers(struct engine *engine, uint32_t program, uint32_t endpoint)
{
	struct engine_program *state = &engine->programs[program];
	uint32_t notifications;

	if (unlikely(state->notifications >= EVENTS_PER_ROUND)) {
		defer_event(engine, program, endpoint);
		return;
	}
	notifications = endpoint_notify_unfenced(state->arena, endpoint, defer_wake,
						 &(struct waking){ engine, program });
	if (unlikely(notifications > FEW_WATCHERS))
		count_notifications(engine, program, notifications);
}

void engine_deliver_deferred(struct engine *engine, uint32_t program)
{
	struct bitset *deferred_events = &engine->shm->rx_allocators[program].deferred_events;
	struct engine_program *state = &engine->programs[program];

	state->notifications = 0;
	while (state->notifications < EVENTS_PER_ROUND) {
		uint32_t endpoint;

		if (!bitset_take_round_robin(deferred_events, &state->first_deferred, &endpoint))
			return;
		notify_watchers(engine, program, endpoint % MAX_ENDPOINTS);
	}
}

void engine_notify(struct engine *engine, uint32_t program, uint32_t endpoint)
{
	struct event_queue *events = &engine->events;

	if (unlikely(events_queued(events) == MAX_QUEUED_EVENTS))
		engine_deliver_events(engine, MAX_QUEUED_EVENTS / 2);
	events->queue[events->tail++ % MAX_QUEUED_EVENTS] =
		(struct socket_event){ program, endpoint };
}

FLATTEN void engine_deliver_events(struct engine *engine, uint32_t most)
{
	struct event_queue *events = &engine->events;

	/* One fence for all events, in place of the one in each endpoint_notify(). */
	full_fence();
	for (; most && events_queued(events); most--) {
		struct socket_event event = events->queue[events->head++ % MAX_QUEUED_EVENTS];
		struct arena *arena = engine->programs[event.program].arena;

		/*
		 * The endpoint or the program's index may have been reused since. A needless event
		 * is harmless.
		 */
		if (likely(arena))
			notify_watchers(engine, event.program, event.endpoint);
	}
}
