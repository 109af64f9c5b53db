/*
 * What a core does between rounds. After work it may hand the CPU to a program. Without work it
 * busy-polls for a short while (common/base/busy_poll.h), and then sleeps.
 */
#include <poll.h>

#include "fastpath/worker/worker.h"

/*
 * If the network device cannot wake a core, the core sleeps for a sixteenth of the time that it has
 * been idle, between SHORTEST_NAP (in microseconds) and LONGEST_NAP.
 */
#define BACK_OFF 16
#define SHORTEST_NAP UINT64_C(20)
#define LONGEST_NAP (2 * MILLISECOND)

static uint64_t sleep_time(const struct worker *worker)
{
	const struct engine *engine = &worker->engine;
	uint64_t deadline = engine_deadline(engine), time = LONGEST_SLEEP;

	if (!engine->tx.room || worker->blocked)
		time = SHORTEST_NAP;
	else if (worker->queues.queue_count && !fastpath.netdev.wake_count)
		time = clamp((engine->now - worker->idle_since) / BACK_OFF, SHORTEST_NAP,
			     LONGEST_NAP);
	return deadline > engine->now ? min_of(time, deadline - engine->now) : 0;
}

static void sleep_until_needed(struct worker *worker)
{
	struct pollfd fds[1 + NETDEV_QUEUES_MAX] = { { .fd = worker->epoll_fd, .events = POLLIN } };
	struct timespec timeout = to_timespec(sleep_time(worker));
	uint32_t count;

	if (!engine_prepare_sleep(&worker->engine))
		return;
	count = worker->blocked ? 0 : nic_queues_arm(&worker->queues, fds + 1);
	/* Receive once more: a frame that came before the interrupt was enabled raises none. */
	if (count && fastpath.netdev.interrupts && worker_receive(worker)) {
		engine_flush(&worker->engine);
	} else {
		stat_add(worker->engine.stats, fastpath_sleeps, 1);
		worker_unlock(worker);
		ppoll(fds, 1 + count, &timeout, NULL);
		worker_lock(worker);
	}
	nic_queues_disarm(&worker->queues, fds + 1);
	engine_woke(&worker->engine);
	if (fds[0].revents)
		worker->next_event_check = worker->events_due = 0;
}

bool idle_shares_cpu(const struct worker *worker)
{
	return worker->shares_cpu && worker->engine.now >= worker->busy_poll.resume_at;
}

/* Delivers one wake batch of events to the program that shares this CPU, and lets it run. */
static void wake_next_batch(struct worker *worker)
{
	struct engine *engine = &worker->engine;
	uint64_t now = clock_now();
	bool rings;

	/* Count the round up to here as busy time, but not the program's turn. */
	worker->busy += now - engine->now;
	engine->now = now;
	engine_deliver_events(
		engine, wake_batch_begin(&worker->wake_batch, events_queued(&engine->events), now));
	rings = engine->wake_count;
	handover_offer(worker);
	if (rings) {
		engine_wake(engine);
		engine->now = clock_now();
	}
	/* A woken thread often preempts the fast path, and has then had its turn already. */
	if (!rings || engine->polled_count > 1 || handover_is_due(worker))
		handover_step_aside(worker);
	wake_batch_end(&worker->wake_batch, engine->now);
}

void idle_found_work(struct worker *worker)
{
	if (worker->spinning)
		busy_poll_end(&worker->busy_poll, true);
	if (worker->idle) {
		worker->wake_batch.idle += worker->engine.now - worker->idle_since;
		poll_credit_end_idle(&worker->poll_credit, worker->engine.now);
	}
	worker->idle = worker->spinning = false;
	if (events_queued(&worker->engine.events))
		wake_next_batch(worker);
}

void idle_wait(struct worker *worker)
{
	uint64_t now = worker->engine.now;

	if (!worker->idle) {
		worker->idle = true;
		worker->idle_since = now;
		worker->spin_until = max_of(busy_poll_begin(&worker->busy_poll, now),
					    poll_credit_begin_idle(&worker->poll_credit, now));
	}
	if (now < worker->spin_until && now >= worker->busy_poll.resume_at) {
		worker->spinning = true;
		if (handover_is_due(worker) || now >= worker->wake_batch.keep_until)
			handover_step_aside(worker);
		return;
	}
	if (worker->spinning)
		busy_poll_end(&worker->busy_poll, false);
	worker->spinning = false;
	sleep_until_needed(worker);
}
