/*
 * Which processes hold a kernel socket or an epoll set that has been forked. Only a sole holder may
 * move one to the fast path, since the others would not follow. The record lies in memory that all
 * of them share. Whatever is in doubt counts as another holder.
 */
#ifndef ACCEL_SHIM_HOLDERS_H
#define ACCEL_SHIM_HOLDERS_H

#include <sys/types.h>

#include "common/base/base.h"

/* It starts zeroed. */
struct holders {
	_Atomic pid_t pids[7];
	/* Holders that are not in `pids`: children that are yet to run, or have found no room. */
	_Atomic uint32_t unnamed;
};

/* Counts one more holder. That calls holders_name_self(), or else is counted for good. */
void holders_add(struct holders *holders);
void holders_name_self(struct holders *holders);

static inline void holders_join(struct holders *holders)
{
	holders_add(holders);
	holders_name_self(holders);
}

void holders_leave(struct holders *holders);
/* Whether every other holder has left or ended. @holders is NULL if there has been no fork. */
bool holders_is_alone(struct holders *holders);
/* A forked child calls this before the others. */
void holders_after_fork_in_child(void);

#endif
