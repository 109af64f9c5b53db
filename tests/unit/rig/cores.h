/*
 * Gives a host several fast-path cores, and a network device with several queues. A test decides
 * which core runs when, and when each transmit queue is emptied. A core runs only if it has been
 * woken.
 */
#ifndef RIG_CORES_H
#define RIG_CORES_H

#include "fastpath/engine/flow_steering.h"
#include "tests/unit/rig/app.h"

#define RIG_CORES 4u

struct cores {
	struct flow_steering steering;
	struct engine engines[RIG_CORES - 1]; /* the first core uses the host's own engine */
	struct host *host;
	struct list rx[RIG_CORES]; /* by queue: a test appends frames */
	uint32_t tx_slots;	   /* a transmit queue with this many frames is full */

	struct rig_core {
		struct list tx;
		uint32_t tx_count;
		bool rung;
		uint32_t rings_heard[HOST_APPS];
		uint8_t buffers[BURST][FRAME_MAX];
	} each[RIG_CORES];
};

/* Only one struct cores can exist at a time. */
struct cores *cores_create(struct host *host, uint32_t queues);
/* Leaves the host with its one engine. */
void cores_destroy(struct cores *cores);

/*
 * Runs a round of one core, and with the first core one of the slow path. Returns false if neither
 * had been woken.
 */
bool cores_run(struct cores *cores, uint32_t index);
/* Moves the frames of one core's transmit queue to host.sent. Returns whether there were any. */
bool cores_transmit(struct cores *cores, uint32_t index);
/* Changes the number of active cores, as the fast path does in a pause. */
void cores_change(struct cores *cores, uint32_t count);
/* How long all cores and the slow path would sleep, or NEVER. */
uint64_t cores_idle_time(const struct cores *cores);

#endif
