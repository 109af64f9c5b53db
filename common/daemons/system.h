/* What both daemons need from the operating system. */
#ifndef ACCEL_SYSTEM_H
#define ACCEL_SYSTEM_H

#include "common/abi/arena.h"
#include "common/base/system.h"

/*
 * Backs the queues and the hash table, all of which traffic soon touches. No packet then waits for
 * a page fault there, and a daemon's memory at rest does not depend on its past.
 */
struct core;
void core_make_resident(struct core *core);

/* Wakes a program's channel. @doorbell is the write end of its pipe, or negative. */
void wake_channel(struct arena *arena, uint32_t channel, enum channel_sleep how, int doorbell);

/* The doorbells of one program's channels, by channel. */
struct doorbells {
	int *fds;
	uint32_t count;
};

/* Takes over @fd, also on failure. */
bool doorbells_set(struct doorbells *doorbells, uint32_t channel, int fd);
int doorbells_get(const struct doorbells *doorbells, uint32_t channel);
void doorbells_free(struct doorbells *doorbells);

#endif
