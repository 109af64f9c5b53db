/* What the fast path does without work: yield for a short while (common/patience.h), then sleep. */
#include <poll.h>
#include <sched.h>

#include "fastpath/worker.h"

/* A port that cannot wake us is looked at after a sixteenth of the time that it has been quiet. */
#define BACK_OFF 16
#define SHORTEST_NAP UINT64_C(20)
#define LONGEST_NAP (2 * MILLISECOND)
#define LONGEST_SLEEP SECOND

static uint64_t sleep_time(const struct worker *worker)
{
	const struct engine *engine = &worker->engine;
	uint64_t deadline = engine_deadline(engine), time = LONGEST_SLEEP;

	if (worker->has_port && !engine->tx.room)
		time = SHORTEST_NAP;
	else if (worker->has_port && !worker->port.wake_count)
		time = clamp((engine->now - worker->idle_since) / BACK_OFF, SHORTEST_NAP,
			     LONGEST_NAP);
	return deadline > engine->now ? min_of(time, deadline - engine->now) : 0;
}

/* A frame that came before the interrupt was enabled raises none. */
static bool arm_port(struct worker *worker)
{
	struct rx_frame frames[BURST];
	uint32_t count;

	port_set_interrupts(&worker->port, true);
	count = worker->port.interrupts ? port_receive(&worker->port, frames) : 0;
	if (count)
		engine_receive(&worker->engine, frames, count);
	return !count;
}

static void sleep_until_needed(struct worker *worker)
{
	struct pollfd fds[1 + PORT_QUEUES_MAX] = { { .fd = worker->events, .events = POLLIN } };
	struct timespec timeout = to_timespec(sleep_time(worker));
	struct port *port = &worker->port;

	if (!engine_prepare_sleep(&worker->engine))
		return;
	for (uint32_t i = 0; i < port->wake_count; i++)
		fds[1 + i] = (struct pollfd){ .fd = port->wake_fds[i], .events = POLLIN };
	if (arm_port(worker)) {
		stat_add(worker->engine.stats, fastpath_sleeps, 1);
		ppoll(fds, 1 + port->wake_count, &timeout, NULL);
	}
	port_set_interrupts(port, false);
	for (uint32_t i = 0; i < port->wake_count; i++)
		port_clear_wake(port, fds[1 + i].fd, fds[1 + i].revents);
	engine_woke(&worker->engine);
	if (fds[0].revents)
		worker->next_event_check = 0;
}

bool idle_takes_turns(const struct worker *worker)
{
	return worker->turns.shared && worker->engine.now >= worker->patience.resume_at;
}

static void yield(struct worker *worker, uint64_t before)
{
	uint64_t after;

	sched_yield();
	after = clock_now();
	patience_yielded(&worker->patience, before, after);
	turns_yielded(&worker->turns, before, after);
}

static void give_turn(struct worker *worker)
{
	struct engine *engine = &worker->engine;
	uint64_t now = clock_now();

	engine_announce(engine,
			turns_begin(&worker->turns, notices_waiting(&engine->notices), now));
	engine_wake(engine);
	yield(worker, now);
	worker->turns.keep_until = worker->turns.shared == QUICK_YIELDS ? NEVER : 0;
}

void idle_found_work(struct worker *worker)
{
	if (worker->spinning)
		patience_end(&worker->patience, true);
	if (worker->idle)
		worker->turns.idle += worker->engine.now - worker->idle_since;
	worker->idle = worker->spinning = false;
	if (notices_waiting(&worker->engine.notices))
		give_turn(worker);
}

void idle_wait(struct worker *worker)
{
	uint64_t now = worker->engine.now;

	if (!worker->idle) {
		worker->idle = true;
		worker->idle_since = now;
		worker->spin_until = patience_begin(&worker->patience, now);
	}
	if (now < worker->spin_until) {
		worker->spinning = true;
		worker->turns.keep_until = min_of(worker->turns.keep_until, now + KEEP_TIME);
		if (now >= worker->turns.keep_until)
			yield(worker, now);
		return;
	}
	if (worker->spinning)
		patience_end(&worker->patience, false);
	worker->spinning = false;
	sleep_until_needed(worker);
}
