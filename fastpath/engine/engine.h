/*
 * The fast path's logic, with no I/O and no clock of its own: frames and the time go in, frames and
 * wake-ups come out. fastpath/worker/ connects it to a network device; the tests connect it to
 * memory.
 *
 * A round is one iteration of a core's poll loop: engine_receive() if frames have come,
 * engine_serve(), and engine_flush().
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

/*
 * The period of the delayed-ACK timer, in microseconds. An ACK waits one to two ticks for a reply
 * that could carry it.
 */
#define ACK_TICK 500

struct rx_frame {
	const uint8_t *bytes;
	uint32_t length;
	uint8_t checksum; /* an enum checksum_state */
	uint8_t interface;
};

/*
 * The transmit batch: frames on their way out. The network device supplies buffers of `capacity`
 * bytes. A longer frame is written to engine.tx_buffers, to which `bytes` then points.
 */
struct tx_batch {
	uint32_t count, room, capacity;
	struct tx_frame {
		uint8_t *bytes;
		uint32_t length;
		bool partial_checksum;
		uint8_t interface;
		uint16_t program; /* the program it is sent for, or 0; used by captures */
	} frames[BURST];
};

/* One core's state for one attached program. */
struct engine_program {
	struct arena *arena;
	bool polled;
	/*
	 * A round does a bounded amount of work for one program. These fields carry the rest over.
	 */
	bool has_deferred_work; /* it may have deferred events, or posts to inactive cores */
	uint8_t first_lane;	/* this and the next two: where the next round's scans begin */
	uint32_t first_pending, first_deferred;
	uint32_t notifications; /* how much of EVENTS_PER_ROUND it has used */
	uint64_t active_at;
};

/* Sockets with events that have not been delivered to their programs yet, oldest first. */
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
	/* Reads and applies the messages that acceld has sent. */
	void (*catch_up)(struct engine *engine);
	void (*wake_program)(struct engine *engine, uint32_t program, uint32_t ready_set,
			     enum ready_set_sleep how);
	void (*wake_slow_path)(struct engine *engine);
	void (*wake_core)(struct engine *engine, uint32_t index);
};

/*
 * How soon the slow path is needed. SOON wakes it only if it has no tick coming; URGENT always
 * does.
 */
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
	bool has_tso; /* consecutive segments of one flow cost the device little more than one */

	/*
	 * The engine's place among the cores (flow_steering.h). A lone engine needs no `steering`.
	 */
	bool by_queue; /* a flow's home follows from its receive queue, not from a hash */
	uint32_t index, cores;
	uint32_t rx_queue;     /* the receive queue of the latest burst */
	uint32_t cores_needed; /* a bit for each core that was given work in this round */
	struct flow_steering *steering;
	struct core_state *own; /* this core's part of the daemons' shared memory */
	struct ring *replays;

	struct captures captures;
	uint32_t forwarded; /* a bit for each frame of the burst that went to the slow path */

	struct tx_batch tx;

	struct event_queue events;
	bool batches_wakes; /* the caller delivers `events`, and engine_flush() does not */
	enum urgency slow_path_needed;
	uint32_t wake_count;
	struct wake {
		uint32_t program, ready_set;
		enum ready_set_sleep how;
	} wakes[MAX_WAKES];

	/*
	 * Only programs that were busy lately are polled. The others ring their doorbell for
	 * service.
	 */
	uint32_t polled_count;
	uint16_t polled[MAX_PROGRAMS];
	struct engine_program programs[MAX_PROGRAMS];

	/*
	 * The transmit backlog: flows that found the network device full, as a list of flow ids.
	 * They are served round robin, and no other flow sends data before them.
	 */
	uint32_t tx_backlog_head, tx_backlog_tail;
	uint32_t tx_backlog_serving; /* the flow that was just taken from the backlog, or 0 */

	/*
	 * `behind` is set while full bursts keep coming, so that more of a flow's segments probably
	 * wait in the receive queue. The flow is then put in `held`, and its output waits until the
	 * queue is empty. One ACK, one TSO frame and one wake-up then cover all of those segments.
	 */
	bool behind;
	uint32_t held_count, held_rounds;
	uint32_t held[MAX_HELD];

	uint64_t next_ack_tick;
	uint32_t delayed_count;
	uint32_t delayed[MAX_FLOWS]; /* the delayed-ACK list */
	/*
	 * The links of the transmit backlog, by flow id: 0 if the flow is not in it, and its own id
	 * for the last.
	 */
	uint32_t tx_backlog_next[MAX_FLOWS];
	struct wheel wheel;
	_Alignas(CACHE_LINE) uint8_t tx_buffers[BURST][JUMBO_FRAME_MAX];

	/*
	 * Flows that this core must serve. For those in `timers` it also checks the loss timers.
	 * Other cores add to these sets.
	 */
	_Alignas(CACHE_LINE) struct bitset kicks;
	_Alignas(CACHE_LINE) struct bitset timers;
};

/* @engine is zeroed memory. */
void engine_init(struct engine *engine, struct daemon_shm *shm, const struct engine_io *io);

/* Handles up to BURST received frames. Set engine.now before this call and those below. */
void engine_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count);

/*
 * capture.c. While there are captures, the first replaces engine_receive(), and the second runs
 * before each transmit batch is sent.
 */
COLD void capture_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count);
COLD void capture_send(struct engine *engine);

/* For capture.c: engine_receive() without the capture. */
NOINLINE void engine_receive_burst(struct engine *engine, const struct rx_frame *frames,
				   uint32_t count);
/* For capture.c: the program whose flow would take @frame, or 0. */
uint32_t engine_program_of(struct engine *engine, const struct rx_frame *frame);

/* Gives the transmit batch to the network device. */
static inline void engine_send(struct engine *engine)
{
	if (unlikely(engine->captures.active))
		capture_send(engine);
	engine->io->flush(engine);
}

/*
 * Handles the frames that the slow path has passed back for replay. Returns whether there were any.
 */
bool engine_replay(struct engine *engine);

/*
 * Serves the slow path's queues, the programs' mailboxes and the timers. Returns whether it found
 * work.
 */
bool engine_serve(struct engine *engine);

/* Ends a round: sends the frames and delivers the wake-ups. */
void engine_flush(struct engine *engine);

/* Prefetches what serving these flows will need. Any id may be 0. */
void engine_prefetch(struct engine *engine, const uint32_t *ids, uint32_t count);

/* notify.c. Queues an event for the socket. */
void engine_notify(struct engine *engine, uint32_t program, uint32_t endpoint);
/*
 * Adds the sockets of up to @most queued events, oldest first, to the ready sets that watch them.
 * Sleeping threads are woken only by engine_wake().
 */
NOINLINE void engine_deliver_events(struct engine *engine, uint32_t most);
void engine_wake(struct engine *engine);
/* Renews a program's budget of notifications, and spends it on the program's deferred events. */
void engine_deliver_deferred(struct engine *engine, uint32_t program);

/* Wakes the other cores that have been given work. */
void engine_wake_cores(struct engine *engine);

/* Passes all pending work of this core, which is no longer active, to the active cores. */
void engine_retire(struct engine *engine);

/*
 * For the first core: serves what a program has posted to the mailboxes of inactive cores, and arms
 * those so that the program rings for more.
 */
void engine_serve_inactive_mailboxes(struct engine *engine, uint32_t program);

/* Call it when a program has rung its doorbell. Every active core gets that event. */
void engine_on_doorbell(struct engine *engine, uint32_t program);

/* Polls the program's mailbox in each round, until the program has been quiet for a while. */
void engine_poll_program(struct engine *engine, uint32_t program);
/* Marks the program as having deferred work, such as events. The next round does that work. */
void engine_defer_work(struct engine *engine, uint32_t program);
void engine_forget_program(struct engine *engine, uint32_t program);

/*
 * Stops polling, so that programs, acceld and other cores wake this core for new work. Returns
 * false if there is work already; the caller then has nothing to undo.
 */
bool engine_prepare_sleep(struct engine *engine);
void engine_woke(struct engine *engine);

/* When engine_serve() must next be called. */
uint64_t engine_deadline(const struct engine *engine);

#endif
