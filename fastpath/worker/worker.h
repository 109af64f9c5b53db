/*
 * The fast path's threads (workers, one for each core). Each runs an engine, and connects it to the
 * network device, to acceld and to the scheduler.
 */
#ifndef ACCEL_WORKER_H
#define ACCEL_WORKER_H

#include <pthread.h>
#include <semaphore.h>

#include "common/base/busy_poll.h"
#include "fastpath/engine/flow_steering.h"
#include "fastpath/port/netdev.h"
#include "fastpath/worker/busy_poll_credit.h"
#include "fastpath/worker/parking.h"
#include "fastpath/worker/ranked_locks.h"
#include "fastpath/worker/wake_batch.h"

struct worker {
	struct engine engine;
	struct nic_queues queues; /* empty if there is no network device */
	int epoll_fd;		  /* watches the doorbells that wake this core */
	int doorbell;
	uint64_t next_event_check, events_due;
	uint32_t programs_seen; /* link.c's programs_added when engine.programs was updated */

	struct busy_poll busy_poll;
	struct poll_credit poll_credit;
	struct wake_batch wake_batch;
	struct parking parking;
	uint64_t park_deadline;
	int park_timer;
	uint32_t cpu;	 /* the index of this CPU's record in arena.handovers */
	bool shares_cpu; /* with a thread of a program that it polls */
	bool idle, spinning;
	bool blocked; /* receiving waits, because another core's inbox is full */
	uint64_t idle_since, spin_until;

	/*
	 * The time in rounds that found work since the last report_load(), and the thread's CPU
	 * time at that report.
	 */
	uint64_t busy, cpu_time;

	pthread_t thread;
	/* Whoever holds this lock may use the worker. The first worker needs none. */
	pthread_mutex_t running;
	sem_t needed; /* an inactive worker waits on this */
};

/* The state that all workers share. */
extern struct fastpath {
	struct netdev netdev;
	_Atomic bool stopping;
	_Atomic bool pausing;
	struct flow_steering steering;
	struct worker workers[MAX_CORES];
} fastpath;

static inline struct worker *worker_of(struct engine *engine)
{
	return container_of(engine, struct worker, engine);
}

/* worker.c */

void worker_init(struct worker *worker, struct daemon_shm *shm);
/* Serves until the fast path stops. */
void worker_run(struct worker *worker);
/*
 * Handles one burst, from the network device or from the core's inbox. Returns how many frames it
 * had.
 */
uint32_t worker_receive(struct worker *worker);

/* workers.c */

/* The most cores that this process can run: acceld's limit, or the number of its CPUs if lower. */
uint32_t workers_limit(const struct daemon_shm *shm);
/* Makes @size workers, and starts the threads of all but the first, which is the caller. */
bool workers_start(struct daemon_shm *shm, uint32_t size);
/* For the first worker: makes the changes that need the others paused. */
void workers_manage(void);
/* For the first worker: pauses the others for good. */
void workers_stop(void);
/*
 * For the other workers, between rounds: waits during a pause, and while this worker is inactive.
 */
void workers_wait_until_active(struct worker *worker);

/* A worker unlocks itself while it yields or sleeps, so that a pause need not wait for it. */
static inline void worker_unlock(struct worker *worker)
{
	if (unlikely(worker->engine.index))
		ranked_mutex_unlock(&worker->running);
}

static inline void worker_lock(struct worker *worker)
{
	if (unlikely(worker->engine.index))
		ranked_mutex_lock(&worker->running, RANK_WORKER);
}

/* privileges.c: drops the privileges of all threads, or exits. */
void drop_privileges(void);

/*
 * capture_areas.c. The first starts a capture and takes ownership of @fd, or ends it if @fd is -1.
 * The second makes those requests take effect, and needs a pause.
 */
void capture_areas_request(uint32_t slot, uid_t user, int fd);
void capture_areas_apply(void);

/* link.c */

/*
 * Reads acceld's first messages, with the device's @devargs or else its @rings, and maps the
 * daemons' shared memory.
 */
struct daemon_shm *link_start(char devargs[LINK_TEXT_MAX], struct port_rings *rings);
/* Gives a worker its doorbell and its epoll set. */
bool link_join(struct worker *worker);
void link_report(enum link_op op, const char *text);
void link_catch_up(struct engine *engine);
/* Handles the doorbells that have rung, and acceld's messages. */
void link_check_events(struct worker *worker);
/* Whether programs have ended or captures have changed. link_apply_in_pause() acts on that. */
bool link_needs_pause(void);
void link_apply_in_pause(void);
void link_wake_program(struct engine *engine, uint32_t program, uint32_t ready_set,
		       enum ready_set_sleep how);
void link_wake_slow_path(struct engine *engine);
void link_wake_core(struct engine *engine, uint32_t index);

/* handover.c */

/* Tells the polled programs which CPU this core is on, and finds out whether one shares it. */
void handover_update_presence(struct worker *worker);
/* Begins the turn of a thread that has yielded this CPU, or of one that is about to be woken. */
void handover_offer(struct worker *worker);
void handover_offer_to_sleeper(struct worker *worker, uint32_t program, uint32_t ready_set);
/* Whether a thread has a turn to finish, or has been kept off this CPU for long enough. */
bool handover_is_due(struct worker *worker);
/* Yields the CPU. If it is a thread's turn, also waits a bounded time for the end of that turn. */
void handover_step_aside(struct worker *worker);

/* idle.c */

/* Whether the core shares its CPU with a program that gives the CPU back after a yield. */
bool idle_shares_cpu(const struct worker *worker);
/* One of the two follows each round. */
void idle_found_work(struct worker *worker);
void idle_wait(struct worker *worker);

#endif
