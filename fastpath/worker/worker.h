/* The fast path's threads. Each is an engine, joined to the port, to acceld and to the scheduler.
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
#include "fastpath/worker/wake_batch.h"

struct worker {
	struct engine engine;
	struct nic_queues queues; /* of no port, if there is none */
	int epoll_fd;		  /* an epoll set of the doorbells that wake us */
	int doorbell;
	uint64_t next_event_check, events_due;
	uint32_t programs_seen; /* link.c's count of changes, when the tenants were last right */

	struct busy_poll busy_poll;
	struct poll_credit poll_credit;
	struct wake_batch wake_batch;
	struct parking parking;
	uint64_t park_deadline;
	int park_timer;
	uint32_t cpu;	 /* the index of its records in arena.handovers */
	bool shares_cpu; /* with a thread of a program that it polls */
	bool idle, spinning;
	bool blocked; /* another core has no room for its frames */
	uint64_t idle_since, spin_until;

	/* Time in rounds that found work, since it was last reported. And our CPU time then. */
	uint64_t busy, cpu_time;

	pthread_t thread;
	pthread_mutex_t running; /* whoever holds it may use the worker. The first needs none. */
	sem_t needed;
};

extern struct fastpath {
	struct netdev netdev;
	bool has_netdev;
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
/* Takes a burst from the port. Returns how many frames it had. */
uint32_t worker_receive(struct worker *worker);

/* team.c */

/* How many cores there can be. */
uint32_t workers_limit(const struct daemon_shm *shm);
/* Makes @size workers, and starts the threads of all but the first, which is the caller. */
bool workers_start(struct daemon_shm *shm, uint32_t size);
/* For the first worker: carries out what needs the others to stand still. */
void workers_manage(void);
/* For the first worker: has the others stand still for good. */
void workers_stop(void);
/* For the others, between rounds: waits while the team is paused or the worker is not needed. */
void workers_wait_until_active(struct worker *worker);

/* Around a wait, in which the first worker may then act for this one. */
static inline void worker_unlock(struct worker *worker)
{
	if (unlikely(worker->engine.index))
		pthread_mutex_unlock(&worker->running);
}

static inline void worker_lock(struct worker *worker)
{
	if (unlikely(worker->engine.index))
		pthread_mutex_lock(&worker->running);
}

/* privileges.c: gives up those of all threads, or exits. */
void drop_privileges(void);

/* capture_areas.c. @fd is taken over, and is -1 to end a capture. The second needs a pause. */
void capture_areas_request(uint32_t slot, uid_t user, int fd);
void capture_areas_apply(void);

/* link.c */

/* Reads acceld's first message, and maps the core. @devargs is empty when there is no port. */
struct daemon_shm *link_start(char devargs[LINK_TEXT_MAX]);
/* Gives a worker its doorbell and its epoll set. */
bool link_join(struct worker *worker);
void link_report(enum link_op op, const char *text);
void link_catch_up(struct engine *engine);
/* Finds out who has rung. */
void link_check_events(struct worker *worker);
/* Whether programs have gone or captures changed. The second acts on that, in a pause. */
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

/* Whether the core is shared with a program that gives it back when yielded to. */
bool idle_shares_cpu(const struct worker *worker);
/* One of the two follows each round. */
void idle_found_work(struct worker *worker);
void idle_wait(struct worker *worker);

#endif
