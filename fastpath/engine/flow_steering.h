/*
 * Flow steering: how the engines of several cores divide the flows. Like the engine it does no I/O.
 *
 * Each flow has one home core, which alone receives and sends for it. A core that is asked to serve
 * another's flow passes the request on. The number of cores changes only while all are paused and
 * no frame is between them, so no segment can overtake another.
 *
 * The first core is always active. It alone reads the slow path's queues. While there are more
 * cores than receive queues, it alone reads the network device too, and dispatches the frames to
 * their homes in software.
 */
#ifndef ACCEL_FLOW_STEERING_H
#define ACCEL_FLOW_STEERING_H

#include "fastpath/engine/engine.h"

/*
 * The most slots of an inbox that a burst takes. No longer frames are dispatched: a port that
 * delivers coalesced ones has a receive queue for each core.
 */
#define BURST_SLOTS (BURST * RING_SLOTS_FOR(JUMBO_FRAME_MAX))

struct flow_steering {
	uint32_t engine_count; /* the first engine.cores of them are active */
	uint32_t queues;       /* how many receive queues the network device has */
	struct engine *engines[MAX_CORES];
	_Alignas(CACHE_LINE) struct spinlock exceptions_lock;

	/* The frames that the first core has dispatched to each core. */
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

/* Asks core @home to serve flow @id, and with @by_timer to check its loss timers too. */
void flow_steering_pass(struct engine *engine, uint32_t home, uint32_t id, bool by_timer);

/* Queues a frame for the slow path. Returns false if there is no room. */
bool flow_steering_forward(struct engine *engine, const struct rx_frame *frame);

/*
 * Call it when this core has received a segment of @flow. If another core is the flow's home, the
 * flow's receive queue has changed, and this core becomes the home.
 */
void flow_steering_follow(struct engine *engine, const struct flow *flow);

/*
 * Whether every core's inbox has room for a burst. If not, frames must stay in the network device.
 */
bool flow_steering_has_room(const struct engine *engine);
/* Handles a burst from @queue. Frames of other cores are dispatched to those. */
void flow_steering_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count,
			   uint32_t queue);
/* For the first core: dispatches the slow path's replays. Returns whether there were any. */
bool flow_steering_dispatch_replays(struct engine *engine);

/* Handles a burst of the frames that were dispatched to this core. Returns how many. */
uint32_t flow_steering_read_inbox(struct engine *engine);

/*
 * These two change the number of cores. One thread calls them, while no other runs an engine.
 * flow_steering_settle() handles all frames that are between cores, and flushes. Once the network
 * device has sent those too, flow_steering_set_cores() makes @cores engines active. Each core must
 * then run a round.
 */
void flow_steering_settle(struct flow_steering *steering, uint64_t now);
void flow_steering_set_cores(struct flow_steering *steering, uint32_t cores);

#endif
