/*
 * Tells programs which of their sockets have news. That waits for the end of a round: one fence
 * then serves all, the program's queue changes hands once, and the woken find all of their work.
 */
#include "fastpath/engine.h"

struct waking {
	struct engine *engine;
	uint32_t program;
};

void engine_wake(struct engine *engine)
{
	for (uint32_t i = 0; i < engine->wake_count; i++) {
		const struct wake *wake = &engine->wakes[i];

		engine->io->wake_program(engine, wake->program, wake->channel, wake->how);
	}
	engine->wake_count = 0;
}

static void defer_wake(void *context, uint32_t channel, enum channel_sleep how)
{
	struct waking *waking = context;
	struct engine *engine = waking->engine;

	if (engine->wake_count == MAX_WAKES)
		engine_wake(engine);
	engine->wakes[engine->wake_count++] = (struct wake){ waking->program, channel, how };
}

void engine_notify_now(struct engine *engine, uint32_t program, uint32_t endpoint)
{
	endpoint_notify(engine->tenants[program].arena, endpoint, defer_wake,
			&(struct waking){ engine, program });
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
			endpoint_mark(arena, notice.endpoint, defer_wake,
				      &(struct waking){ engine, notice.program });
	}
}
