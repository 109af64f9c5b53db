/*
 * Tells programs which of their sockets have news. That waits for the end of a round: one fence
 * then serves all, the program's queue changes hands once, and the woken find all of their work.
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

COLD static void postpone(struct engine *engine, uint32_t program, uint32_t endpoint)
{
	bitset_add(&engine->shm->rx_allocators[program].postponed, endpoint);
	engine_owe(engine, program);
}

COLD static void charge(struct engine *engine, uint32_t program, uint32_t marks)
{
	engine->tenants[program].marks += marks;
	engine_owe(engine, program);
}

ALWAYS_INLINE void mark(struct engine *engine, uint32_t program, uint32_t endpoint)
{
	struct tenant *tenant = &engine->tenants[program];
	uint32_t marks;

	if (unlikely(tenant->marks >= EVENTS_PER_ROUND)) {
		postpone(engine, program, endpoint);
		return;
	}
	marks = endpoint_notify_unfenced(tenant->arena, endpoint, defer_wake,
					 &(struct waking){ engine, program });
	if (unlikely(marks > FEW_WATCHERS))
		charge(engine, program, marks);
}

void engine_announce_postponed(struct engine *engine, uint32_t program)
{
	struct bitset *postponed = &engine->shm->rx_allocators[program].postponed;
	struct tenant *tenant = &engine->tenants[program];

	tenant->marks = 0;
	while (tenant->marks < EVENTS_PER_ROUND) {
		uint32_t endpoint;

		if (!bitset_take_in_turn(postponed, &tenant->first_postponed, &endpoint))
			return;
		mark(engine, program, endpoint % MAX_ENDPOINTS);
	}
}

void engine_notify_now(struct engine *engine, uint32_t program, uint32_t endpoint)
{
	/* As in endpoint_notify(). */
	full_fence();
	mark(engine, program, endpoint);
}

void engine_notify(struct engine *engine, uint32_t program, uint32_t endpoint)
{
	struct notices *notices = &engine->notices;

	if (unlikely(notices_waiting(notices) == MAX_NOTICES))
		engine_announce(engine, MAX_NOTICES / 2);
	notices->queue[notices->tail++ % MAX_NOTICES] = (struct notice){ program, endpoint };
}

FLATTEN void engine_announce(struct engine *engine, uint32_t most)
{
	struct notices *notices = &engine->notices;

	/* As in endpoint_notify(). */
	full_fence();
	for (; most && notices_waiting(notices); most--) {
		struct notice notice = notices->queue[notices->head++ % MAX_NOTICES];
		struct arena *arena = engine->tenants[notice.program].arena;

		/* The endpoint, or the program, may be another by now. A needless mark is harmless.
		 */
		if (likely(arena))
			mark(engine, notice.program, notice.endpoint);
	}
}
