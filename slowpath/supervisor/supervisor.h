/* Starts accel-fastpath, talks to it (common/daemons/link.h), and replaces it if it fails. */
#ifndef ACCEL_SUPERVISOR_H
#define ACCEL_SUPERVISOR_H

#include <limits.h>

#include "common/base/message.h"
#include "slowpath/net/netdev.h"
#include "slowpath/supervisor/scaling.h"
#include "slowpath/supervisor/watchdog.h"

#define FAST_PATH_PROGRAM "accel-fastpath"

struct supervisor {
	/* The owner sets these, and zeroes the rest. */
	struct stack *stack;
	struct netdev *netdev;
	struct run_state *run_state;
	int shm_fd;	       /* of stack->shm */
	const cpu_set_t *cpus; /* for the fast path, or NULL to leave it acceld's */
	const struct scaling_policy *scaling_policy;
	/* Called when a fast path has been started, before it takes its first frame. */
	void (*on_spawn)(struct supervisor *supervisor);
	/* Called when a fast path has become ready, and must be told of the programs. */
	void (*on_ready)(struct supervisor *supervisor);

	char path[PATH_MAX + sizeof(FAST_PATH_PROGRAM)];
	pid_t child; /* or 0 */
	bool ready;
	struct watch link_watch;
	struct watch doorbell_watch; /* the eventfd by which the fast path wakes acceld */
	int fast_doorbell;	     /* the eventfd by which acceld wakes the fast path */
	uint64_t started_at, restart_at, back_off;
	struct scaling scaling;
	struct watchdog watchdog;
	char failure[LINK_TEXT_MAX]; /* why the present child has failed, or empty */
};

/*
 * Returns once the first fast path is ready, or has failed and that has been logged. With no
 * network device it starts none. A process can start only one supervisor, since spin_holder_is_gone
 * asks about one fast path.
 */
bool supervisor_start(struct supervisor *supervisor);
void supervisor_stop(struct supervisor *supervisor);
bool supervisor_is_ready(const struct supervisor *supervisor);

/* Restarts the fast path, or changes its cores, if that is due. Returns when to call again. */
uint64_t supervisor_serve(struct supervisor *supervisor, uint64_t now);

/* Follows a change of the thresholds in *scaling_policy. */
void supervisor_rescale(struct supervisor *supervisor);

void supervisor_wake_fast_path(struct supervisor *supervisor);

/*
 * Returns a ticket for supervisor_has_read(). While no fast path is ready this sends only captures:
 * the next one is told everything afresh.
 */
uint32_t supervisor_send(struct supervisor *supervisor, enum link_op op, uint32_t program,
			 uint32_t ready_set, const struct fd_list *fds);
bool supervisor_has_read(const struct supervisor *supervisor, uint32_t ticket);

#endif
