/*
 * The fast path's logic, with no I/O and no clock of its own: frames and the time go in, frames
 * and wake-ups come out. worker.c connects it to a port; the tests connect it to memory.
 */
#ifndef ACCEL_ENGINE_H
#define ACCEL_ENGINE_H

#include "common/daemons/shm.h"
#include "common/daemons/system.h"
#include "fastpath/engine/wheel.h"

#define BURST 32u
#define MAX_WAKES 64u
#define MAX_QUEUED_EVENTS 1024u
#define MAX_HELD 128u

/* An acknowledgement waits for a reply to ride on for between one and two of these. */
#define ACK_TICK 500

struct rx_frame {
	const uint8_t *bytes;
	uint32_t length;
	enum checksum_state checksum;
};

/* Frames on their way out. The port supplies the buffers. */
struct tx_batch {
	uint32_t count, room;
	struct tx_frame {
		uint8_t *bytes;
		uint32_t length;
		bool partial_checksum;
		uint16_t program; /* for captures; or 0 */
	} frames[BURST];
};

/* One program, as this process has mapped it. */
struct engine_program {
	struct arena *arena;
	bool polled;
	/* What one round does for a program is bounded. These say where the next goes on. */
	bool has_deferred_work; /* it may have postponed news, or mail for inactive cores */
	uint8_t first_lane;
	uint32_t first_pending, first_deferred;
	uint32_t notifications;
	uint64_t active_at;
};

/* Sockets with news that their programs have not been told, oldest first. */
struct event_queue {
	uint32_t head, tail;
	struct socket_event {
		uint32_t program, endpoint;
	} queue[MAX_QUEUED_EVENTS];
};

static inline uint32_t events_queued(const struct event_queue *events)
{
	return events->tail - events->head;
}

struct flow_steering;
struct engine;

struct engine_io {
	/* Sends what it can of engine.tx, and makes room in it. */
	void (*flush)(struct engine *engine);
	/* Applies the messages that acceld has sent. */
	void (*catch_up)(struct engine *engine);
	void (*wake_program)(struct engine *engine, uint32_t program, uint32_t ready_set,
			     enum ready_set_sleep how);
	void (*wake_slow_path)(struct engine *engine);
	void (*wake_core)(struct engine *engine, uint32_t index);
};

enum urgency {
	NOT_NEEDED,
	SOON,
	URGENT
};

struct engine {
	const struct engine_io *io;
	struct daemon_shm *shm;
	struct stats *stats;
	uint64_t now;
	bool checksum_offload;
	bool has_tso; /* the port sends a run of one flow's segments for little more than one */

	/* Its place among the cores (crew.h). One that works alone needs no crew. */
	bool by_queue; /* the port's queues divide the flows, and not a hash of our own */
	uint32_t index, cores;
	uint32_t rx_queue;     /* from which the latest burst came */
	uint32_t cores_needed; /* a bit for each that has been given work in this round */
	struct flow_steering *steering;
	struct core_state *own;
	struct ring *replays;

	struct captures captures;
	uint32_t forwarded; /* a bit for each frame of the burst that went to the slow path */

	struct tx_batch tx;

	struct event_queue events;
	bool batches_wakes; /* the caller announces them, and engine_flush() does not */
	enum urgency slow_path_needed;
	uint32_t wake_count;
	struct wake {
		uint32_t program, ready_set;
		enum ready_set_sleep how;
	} wakes[MAX_WAKES];

	/* Only programs that were busy lately are polled. The others ring when they have work. */
	uint32_t polled_count;
	uint16_t polled[MAX_PROGRAMS];
	struct engine_program programs[MAX_PROGRAMS];

	/* Flows that found the port full. They take turns, and no other sends data before them. */
	uint32_t tx_backlog_head, tx_backlog_tail;
	uint32_t tx_backlog_serving; /* the one that is being served */

	/*
	 * While full bursts keep coming, more of a flow's segments are probably waiting behind
	 * them. Its answer is held until the port has run dry, so that one acknowledgement, one run
	 * of data and one wake-up cover them all.
	 */
	bool behind;
	uint32_t held_count, held_rounds;
	uint32_t held[MAX_HELD];

	uint64_t next_ack_tick;
	uint32_t delayed_count;
	uint32_t delayed[MAX_FLOWS];
	uint32_t tx_backlog_next[MAX_FLOWS]; /* 0 if it does not wait; the last has its own id */
	struct wheel wheel;

	/* Flows to look at, and flows whose timers to look at too. Other cores add to these. */
	_Alignas(CACHE_LINE) struct bitset kicks;
	_Alignas(CACHE_LINE) struct bitset timers;
};

/* @engine is zeroed memory. */
void engine_init(struct engine *engine, struct daemon_shm *shm, const struct engine_io *io);

/* Handles up to BURST received frames. Set engine.now first, here and below. */
void engine_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count);

/* capture.c. The first is engine_receive() while there are captures. */
COLD void capture_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count);
COLD void capture_send(struct engine *engine);

/* For capture.c: engine_receive() with no capture; the program whose flow would take @frame. */
NOINLINE void engine_receive_burst(struct engine *engine, const struct rx_frame *frames,
				   uint32_t count);
uint32_t engine_program_of(struct engine *engine, const struct rx_frame *frame);

/* Gives engine.tx to the port. */
static inline void engine_send(struct engine *engine)
{
	if (unlikely(engine->captures.active))
		capture_send(engine);
	engine->io->flush(engine);
}

/* Handles the frames that the slow path has passed back. Returns whether there were any. */
bool engine_replay(struct engine *engine);

/* Serves the slow path, the programs and the clock. Returns whether it found work. */
bool engine_serve(struct engine *engine);

/* Ends a round: sends the frames and delivers the wake-ups. */
void engine_flush(struct engine *engine);

/* Brings into the cache what visits to these flows will need. Any id may be 0. */
void engine_prefetch(struct engine *engine, const uint32_t *ids, uint32_t count);

/* notices.c */
void engine_notify(struct engine *engine, uint32_t program, uint32_t endpoint);
NOINLINE void engine_notify_now(struct engine *engine, uint32_t program, uint32_t endpoint);
/* Marks the sockets of the oldest notices. Sleepers wait for engine_wake(). */
NOINLINE void engine_deliver_events(struct engine *engine, uint32_t most);
void engine_wake(struct engine *engine);
/* Gives a program a new round's marks, and spends them on the news that was put off. */
void engine_deliver_deferred(struct engine *engine, uint32_t program);

/* Wakes the other cores that have been given work. */
void engine_wake_cores(struct engine *engine);

/* Passes on all that this core, which is no longer active, was going to do. */
void engine_retire(struct engine *engine);

/* For the first core: passes on what a program has posted to inactive cores, and arms for more. */
void engine_serve_inactive_mailboxes(struct engine *engine, uint32_t program);

/* A program has rung. Every active core hears that. */
void engine_on_doorbell(struct engine *engine, uint32_t program);

void engine_poll_program(struct engine *engine, uint32_t program);
/* Has the next round do what this one had no time for. */
void engine_defer_work(struct engine *engine, uint32_t program);
void engine_forget_program(struct engine *engine, uint32_t program);

/* Asks everyone to ring for new work. Returns false, with nothing to undo, if there is some. */
bool engine_prepare_sleep(struct engine *engine);
void engine_woke(struct engine *engine);

/* When engine_serve() must next be called. */
uint64_t engine_deadline(const struct engine *engine);

#endif
