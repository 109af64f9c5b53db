/* What both daemons need from the operating system. */
#ifndef ACCEL_SYSTEM_H
#define ACCEL_SYSTEM_H

#include "common/abi/arena.h"
#include "common/base/system.h"

/*
 * Faults in the rings and the hash table, all of which traffic soon touches. No packet then waits
 * for a page fault there, and an idle daemon's memory use does not depend on its past traffic.
 */
struct daemon_shm;
void shm_make_resident(struct daemon_shm *shm);

/* Wakes a program's ready set. @doorbell is the write end of its pipe, or negative. */
void wake_ready_set(struct arena *arena, uint32_t ready_set, enum ready_set_sleep how,
		    int doorbell);

/*
 * The doorbells of one program, indexed by ready set. A doorbell is a descriptor that is written to
 * ("rung") to wake its reader.
 */
struct doorbells {
	int *fds;
	uint32_t count;
};

/* Replaces a ready set's doorbell. Takes ownership of @fd, also on failure. */
bool doorbells_set(struct doorbells *doorbells, uint32_t ready_set, int fd);
int doorbells_get(const struct doorbells *doorbells, uint32_t ready_set);
void doorbells_free(struct doorbells *doorbells);

#endif
