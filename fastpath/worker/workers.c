/*
 * Starts the cores' threads, and adds and removes cores as acceld asks.
 *
 * The workers only read the state that they share. The first worker changes it in a pause, for
 * which it takes every other worker's `running` lock. A worker that yields, sleeps or is parked
 * does not hold its lock, and so need not wake for a pause.
 */
#include <sched.h>
#include <stdio.h>

#include "fastpath/worker/worker.h"

/* The longest that a pause waits for the network device to send what it has been given. */
#define LONGEST_SEND_WAIT (2 * MILLISECOND)

struct fastpath fastpath;

/* Held throughout a pause. The paused workers block on it. */
static pthread_mutex_t pause_lock = PTHREAD_MUTEX_INITIALIZER;
static cpu_set_t all_cpus;

uint32_t workers_limit(const struct daemon_shm *shm)
{
	if (sched_getaffinity(0, sizeof(all_cpus), &all_cpus))
		return 1;
	return clamp(min_of((uint32_t)CPU_COUNT(&all_cpus), shm->cores_allowed), 1u, MAX_CORES);
}

static void *run_thread(void *argument)
{
	struct worker *worker = argument;

	netdev_enter_thread(&fastpath.netdev);
	worker_lock(worker);
	worker_run(worker);
	worker_unlock(worker);
	return NULL;
}

bool workers_start(struct daemon_shm *shm, uint32_t size)
{
	fastpath.steering.queues = fastpath.netdev.queues;
	fastpath.workers[0].thread = pthread_self();
	for (struct worker *worker = fastpath.workers; worker < fastpath.workers + size; worker++) {
		worker_init(worker, shm);
		if (pthread_mutex_init(&worker->running, NULL) || sem_init(&worker->needed, 0, 0) ||
		    !link_join(worker))
			return false;
	}
	for (uint32_t index = 1; index < size; index++) {
		struct worker *worker = &fastpath.workers[index];
		char name[24];

		if (pthread_create(&worker->thread, NULL, run_thread, worker))
			return false;
		snprintf(name, sizeof(name), "accel-core%u", index);
		pthread_setname_np(worker->thread, name);
	}
	store_relaxed(&shm->cores_active, 1);
	store_relaxed(&shm->cores_limit, size);
	return true;
}

void workers_wait_until_active(struct worker *worker)
{
	struct engine *engine = &worker->engine;

	while (unlikely(load_relaxed(&fastpath.pausing) || engine->index >= engine->cores)) {
		bool inactive = engine->index >= engine->cores;

		worker_unlock(worker);
		if (inactive)
			sem_wait(&worker->needed);
		ranked_mutex_lock(&pause_lock, RANK_WORKERS_PAUSE);
		ranked_mutex_unlock(&pause_lock);
		worker_lock(worker);
		engine->now = clock_now();
	}
}

static void pause_others(void)
{
	ranked_mutex_lock(&pause_lock, RANK_WORKERS_PAUSE);
	store_relaxed(&fastpath.pausing, true);
	for (uint32_t index = 1; index < fastpath.steering.engine_count; index++)
		ranked_mutex_lock(&fastpath.workers[index].running, RANK_WORKER);
}

static void resume_others(void)
{
	store_relaxed(&fastpath.pausing, false);
	for (uint32_t index = 1; index < fastpath.steering.engine_count; index++)
		ranked_mutex_unlock(&fastpath.workers[index].running);
	ranked_mutex_unlock(&pause_lock);
}

/*
 * Waits until the device has sent every core's frames, and returns false on a time-out. A frame
 * still in one core's transmit queue could be overtaken through the queue of its flow's new home.
 */
static bool wait_until_sent(uint32_t cores)
{
	uint64_t now = clock_now(), deadline = now + LONGEST_SEND_WAIT;

	for (struct worker *worker = fastpath.workers; worker < fastpath.workers + cores;
	     worker++) {
		for (; !nic_queues_are_empty(&worker->queues, now); now = clock_now()) {
			if (now > deadline)
				return false;
			sched_yield();
			netdev_flush(&worker->queues, &worker->engine.tx, now);
		}
	}
	return true;
}

/*
 * Gives the cores disjoint sets of CPUs, round robin. The first core keeps the CPU that it is on.
 */
static void separate_threads(uint32_t cores)
{
	int here = max_of(sched_getcpu(), 0);
	cpu_set_t sets[MAX_CORES] = { 0 };
	uint32_t assigned = 0;

	for (int step = 0; step < CPU_SETSIZE; step++) {
		int cpu = (here + step) % CPU_SETSIZE;

		if (CPU_ISSET(cpu, &all_cpus)) {
			CPU_SET(cpu, &sets[assigned % cores]);
			assigned++;
		}
	}
	for (uint32_t index = 0; index < cores; index++)
		pthread_setaffinity_np(fastpath.workers[index].thread, sizeof(cpu_set_t),
				       index < assigned ? &sets[index] : &all_cpus);
}

static void change_cores(uint32_t before, uint32_t cores)
{
	flow_steering_settle(&fastpath.steering, clock_now());
	if (!wait_until_sent(before))
		return;
	flow_steering_set_cores(&fastpath.steering, cores);
	/* Our CPU affinity may have been changed since the start. */
	if (before == 1)
		sched_getaffinity(0, sizeof(all_cpus), &all_cpus);
	separate_threads(cores);
	for (uint32_t index = 0; index < max_of(before, cores); index++) {
		struct worker *worker = &fastpath.workers[index];

		nic_queues_assign(&worker->queues, flow_steering_queues(&worker->engine), cores);
		if (index >= before)
			sem_post(&worker->needed);
	}
}

void workers_manage(void)
{
	struct engine *first = &fastpath.workers[0].engine;
	_Atomic uint32_t *request = &first->shm->cores_wanted;
	uint32_t before = first->cores,
		 wanted = min_of(load_relaxed(request), fastpath.steering.engine_count);

	if (likely(!wanted && !link_needs_pause()))
		return;
	pause_others();
	link_apply_in_pause();
	/* If the network device is too full for a change now, acceld will ask again. */
	if (wanted && wanted != before && fastpath.netdev.started)
		change_cores(before, wanted);
	resume_others();
	for (uint32_t index = 1; wanted && index < before; index++)
		link_wake_core(first, index);
	if (wanted)
		store_release(request, 0);
	first->now = clock_now();
}

void workers_stop(void)
{
	pause_others();
}
