/* Starts accel-fastpath, talks to it (common/daemons/link.h), and starts another when it dies or
 * hangs. */
#ifndef ACCEL_SUPERVISOR_H
#define ACCEL_SUPERVISOR_H

#include "common/base/message.h"
#include "common/daemons/link.h"

/* Returns once the first one is ready, or has failed and that has been logged. */
bool supervisor_start(void);
void supervisor_stop(void);
bool supervisor_is_ready(void);

/* Restarts the fast path, or changes its cores, if that is due. Returns when to call again. */
uint64_t supervisor_serve(uint64_t now);

/* Follows a change of the thresholds in acceld.options. */
void supervisor_rescale(void);

void supervisor_wake_fast_path(void);

/*
 * Returns a ticket for supervisor_has_read(). While no fast path is ready this sends only captures:
 * the next one is told everything afresh.
 */
uint32_t supervisor_send(enum link_op op, uint32_t program, uint32_t ready_set,
			 const struct fd_list *fds);
bool supervisor_has_read(uint32_t ticket);

#endif
