/* The rounds of one core. */
#include "fastpath/worker/worker.h"

#include <unistd.h>

/* While busy, how soon we notice the doorbell of a program that is not being polled. */
#define EVENT_INTERVAL 50
#define LINK_INTERVAL_DOWN (5 * MILLISECOND)
#define LINK_INTERVAL_UP (200 * MILLISECOND)

static void flush_port(struct engine *engine)
{
	if (all_workers.has_port)
		port_flush(&worker_of(engine)->share, &engine->tx, engine->now);
}

void worker_init(struct worker *worker, struct daemon_shm *shm)
{
	static const struct engine_io io = { flush_port, link_catch_up, link_wake_program,
					     link_wake_slow_path, link_wake_core };
	struct engine *engine = &worker->engine;

	engine_init(engine, shm, &io);
	flow_steering_join(&all_workers.flow_steering, engine);
	engine->checksum_offload = all_workers.port.tx_checksums;
	engine->joins_runs = all_workers.port.packet_socket || all_workers.port.longest_run;
	port_share_init(&worker->share, &all_workers.port, engine->index, engine->stats);
	port_share_assign(&worker->share, flow_steering_queues(engine), 1);
}

static void watch_link(struct engine *engine)
{
	static uint64_t next_check;
	struct port *port = &all_workers.port;
	bool was_started = port->started;

	if (likely(engine->now < next_check))
		return;
	if (!port_watch_link(port, engine->now))
		store_relaxed(&all_workers.stopping, true);
	if (port->started && !was_started)
		drop_privileges();
	stat_set(engine->stats, link_up, port->link_up);
	next_check = engine->now + (port->link_up ? LINK_INTERVAL_UP : LINK_INTERVAL_DOWN);
}

uint32_t worker_receive(struct worker *worker)
{
	struct engine *engine = &worker->engine;
	struct rx_frame frames[BURST];
	uint32_t count;

	if (unlikely(!worker->share.queue_count))
		return flow_steering_collect(engine);
	worker->blocked = !flow_steering_has_room(engine);
	count = worker->blocked ? 0 : port_receive(&worker->share, frames);
	if (count)
		flow_steering_receive(engine, frames, count, worker->share.last_queue);
	return count;
}

static bool serve_port(struct worker *worker)
{
	uint32_t count, total = 0;

	if (unlikely(!worker->engine.tx.room))
		flush_port(&worker->engine);
	do {
		count = worker_receive(worker);
		total += count;
	} while (count == BURST && total < TURN_FRAMES && worker->engine.rations_events);
	return total;
}

static void check_events(struct worker *worker)
{
	worker->next_event_check = worker->engine.now + EVENT_INTERVAL;
	store_relaxed(&worker->engine.own->pulse, (uint32_t)worker->engine.now);
	link_check_events(worker);
	handover_look_around(worker);
	if (worker->engine.index)
		return;
	if (all_workers.has_port)
		watch_link(&worker->engine);
	workers_manage();
}

/* Waits and yields lie between rounds. The CPU time keeps out what preemption adds to one. */
static void report_load(struct worker *worker)
{
	struct fast_core *own = worker->engine.own;
	uint64_t cpu_time, busy;
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	cpu_time = (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec / 1000;
	busy = load_relaxed(&own->busy) + min_of(worker->busy, cpu_time - worker->cpu_time);
	worker->busy = 0;
	worker->cpu_time = cpu_time;
	store_relaxed(&own->busy, busy);
	if (busy >= load_relaxed(&own->alarm)) {
		store_relaxed(&own->alarm, NEVER);
		link_wake_slow_path(&worker->engine);
	}
}

void worker_run(struct worker *worker)
{
	struct engine *engine = &worker->engine;
	const uint64_t load_step =
		all_workers.flow_steering.size > 1 ? engine->shm->load_step : NEVER;
	bool worked = false;

	store_relaxed(&engine->own->thread, gettid());
	worker->poll_credit.changed_at = clock_now();
	while (!load_relaxed(&all_workers.stopping)) {
		uint64_t now = clock_now();

		worker->busy += worked ? now - engine->now : 0;
		engine->now = now;
		if (unlikely(worker->busy >= load_step))
			report_load(worker);
		if (unlikely(engine->index))
			workers_wait_for_turn(worker);
		if (now >= worker->next_event_check)
			check_events(worker);
		engine->rations_events = idle_takes_turns(worker);
		/* Replies first: the other host can then work while this one does. But answers that
 are held wait for the next burst. */
		worked = !engine->held_count && engine_serve(engine);
		engine_flush(engine);
		if ((all_workers.has_port && serve_port(worker)) || engine->held_count) {
			engine_serve(engine);
			engine_flush(engine);
			worked = true;
		}
		worked |= notices_waiting(&engine->notices) > 0;
		if (worked)
			idle_found_work(worker);
		else if (!load_relaxed(&all_workers.stopping))
			idle_wait(worker);
	}
}
