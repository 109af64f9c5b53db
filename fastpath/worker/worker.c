/* The poll loop of one core. Each iteration is a round. */
#include "fastpath/worker/worker.h"

#include <unistd.h>

/*
 * Microseconds between calls of check_events(). A busy core takes up to this long to notice the
 * doorbell of a program that it does not poll.
 */
#define EVENT_INTERVAL 50
#define LINK_INTERVAL_DOWN (5 * MILLISECOND)
#define LINK_INTERVAL_UP (200 * MILLISECOND)

static void flush_netdev(struct engine *engine)
{
	netdev_flush(&worker_of(engine)->queues, &engine->tx, engine->now);
}

void worker_init(struct worker *worker, struct daemon_shm *shm)
{
	static const struct engine_io io = { flush_netdev, link_catch_up, link_wake_program,
					     link_wake_slow_path, link_wake_core };
	struct engine *engine = &worker->engine;

	engine_init(engine, shm, &io);
	flow_steering_join(&fastpath.steering, engine);
	engine->checksum_offload = fastpath.netdev.tx_checksums;
	engine->has_tso = fastpath.netdev.has_packet_sockets || fastpath.netdev.max_tso_segments;
	nic_queues_init(&worker->queues, &fastpath.netdev, engine->index, engine->stats);
	nic_queues_assign(&worker->queues, flow_steering_queues(engine), 1);
}

static void watch_link(struct engine *engine)
{
	static uint64_t next_check;
	static uint32_t changes_seen;
	uint32_t changes = load_acquire(&engine->shm->interface_changes);
	struct netdev *netdev = &fastpath.netdev;
	bool was_started = netdev->started;

	if (likely(engine->now < next_check && changes == changes_seen))
		return;
	changes_seen = changes;
	if (!netdev_watch_link(netdev, engine->now))
		store_relaxed(&fastpath.stopping, true);
	if (netdev->started && !was_started)
		drop_privileges();
	stat_set(engine->stats, link_up, netdev->link_up);
	netdev_count_drops(netdev, engine->stats);
	next_check = engine->now + (netdev->link_up ? LINK_INTERVAL_UP : LINK_INTERVAL_DOWN);
}

uint32_t worker_receive(struct worker *worker)
{
	struct engine *engine = &worker->engine;
	struct rx_frame frames[BURST];
	uint32_t count;

	if (unlikely(!worker->queues.queue_count))
		return flow_steering_read_inbox(engine);
	worker->blocked = !flow_steering_has_room(engine);
	count = worker->blocked ? 0 : netdev_receive(&worker->queues, frames);
	if (count)
		flow_steering_receive(engine, frames, count, worker->queues.last_queue);
	return count;
}

static bool serve_netdev(struct worker *worker)
{
	uint32_t count, total = 0;

	if (unlikely(!worker->engine.tx.room))
		flush_netdev(&worker->engine);
	do {
		count = worker_receive(worker);
		total += count;
	} while (count == BURST && total < WAKE_BATCH_FRAMES && worker->engine.batches_wakes);
	return total;
}

static void check_events(struct worker *worker)
{
	worker->next_event_check = worker->engine.now + EVENT_INTERVAL;
	store_relaxed(&worker->engine.own->heartbeat, (uint32_t)worker->engine.now);
	link_check_events(worker);
	handover_update_presence(worker);
	if (worker->engine.index)
		return;
	watch_link(&worker->engine);
	workers_manage();
}

/*
 * Publishes the core's busy time, and wakes acceld if that has reached its alarm. Waits and yields
 * lie between rounds, and so do not count. Capping by the thread's CPU time leaves out preemption
 * during a round.
 */
static void report_load(struct worker *worker)
{
	struct core_state *own = worker->engine.own;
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
		fastpath.steering.engine_count > 1 ? engine->shm->load_step : NEVER;
	bool worked = false;

	store_relaxed(&engine->own->thread, gettid());
	worker->poll_credit.changed_at = clock_now();
	while (!load_relaxed(&fastpath.stopping)) {
		uint64_t now = clock_now();

		worker->busy += worked ? now - engine->now : 0;
		engine->now = now;
		if (unlikely(worker->busy >= load_step))
			report_load(worker);
		if (unlikely(engine->index))
			workers_wait_until_active(worker);
		if (now >= worker->next_event_check)
			check_events(worker);
		engine->batches_wakes = idle_shares_cpu(worker);
		/*
		 * Send the programs' replies before receiving, so that the other host can work
		 * while this one does. But if output is held (engine.behind), receive the next
		 * burst first.
		 */
		worked = !engine->held_count && engine_serve(engine);
		engine_flush(engine);
		if (serve_netdev(worker) || engine->held_count) {
			engine_serve(engine);
			engine_flush(engine);
			worked = true;
		}
		worked |= events_queued(&engine->events) > 0;
		if (worked)
			idle_found_work(worker);
		else if (!load_relaxed(&fastpath.stopping))
			idle_wait(worker);
	}
}
