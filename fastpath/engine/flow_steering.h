/*
 * The engines of several cores, and how they divide the work. Like the engine it does no I/O.
 *
 * Each flow has one home core, which alone receives and sends for it. A core that is asked to serve
 * another's flow passes the request on. The homes change only while all cores stand still with
 * nothing on its way, so no segment can overtake another.
 *
 * The first core is always active. It alone reads the slow path's queues and, while there are more
 * cores than receive queues, the port.
 */
#ifndef ACCEL_FLOW_STEERING_H
#define ACCEL_FLOW_STEERING_H

#include "fastpath/engine/engine.h"

struct flow_steering {
	uint32_t engine_count; /* engines, of which the first engine.cores are active */
	uint32_t queues;       /* on which the port receives */
	struct engine *engines[MAX_CORES];
	_Alignas(CACHE_LINE) struct spinlock exceptions_lock;

	/* What the first core has for each. */
	struct inbox {
		struct ring frames, replays;
	} inboxes[MAX_CORES];
};

/* Adds a new engine. @flow_steering starts as zeroed memory. */
void flow_steering_join(struct flow_steering *steering, struct engine *engine);

/* The index of the core that serves flow @id. */
static inline uint32_t flow_steering_home(const struct engine *engine, uint32_t id)
{
	if (likely(engine->cores == 1))
		return 0;
	return home_core(load_relaxed(&engine->shm->homes[id]), engine->by_queue, engine->cores);
}

/* The receive queues that this core reads, as a bit for each. */
uint32_t flow_steering_queues(const struct engine *engine);

/* Has core @home look at flow @id, and with @by_timer at its timers too. */
void flow_steering_pass(struct engine *engine, uint32_t home, uint32_t id, bool by_timer);

/* Queues a frame for the slow path. Returns false if there is no room. */
bool flow_steering_forward(struct engine *engine, const struct rx_frame *frame);

/* A segment of @flow has come from the port. If its queue has changed, so does its home. */
void flow_steering_follow(struct engine *engine, const struct flow *flow);

/* While this is false frames must stay in the port, since another core could not take its part. */
bool flow_steering_has_room(const struct engine *engine);
/* Handles a burst from @queue. Frames of other cores are dealt to those. */
void flow_steering_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count,
			   uint32_t queue);
/* For the first core: deals what the slow path has passed back. Returns whether there was any. */
bool flow_steering_dispatch_replays(struct engine *engine);

/* Handles a burst of the frames that were dealt to this core. Returns how many. */
uint32_t flow_steering_read_inbox(struct engine *engine);

/*
 * These two are called by one thread, while no other runs an engine. The first handles all frames
 * that lie between the cores, and flushes. Once every frame has left the port too, the second
 * makes @cores of them active. Each core must then run a round.
 */
void flow_steering_settle(struct flow_steering *steering, uint64_t now);
void flow_steering_set_cores(struct flow_steering *steering, uint32_t cores);

#endif
