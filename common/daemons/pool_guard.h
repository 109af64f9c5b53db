/*
 * Protects the daemons from SIGBUS in a program's pool file. The file is not sealed, so its owner
 * can truncate it. On a fault, anonymous memory takes the file's place, and the program goes on
 * with ordinary chunks.
 */
#ifndef ACCEL_POOL_GUARD_H
#define ACCEL_POOL_GUARD_H

#include "common/daemons/shm.h"

/* pool_file_map() for a daemon. One thread at a time may call this or pool_guard_forget(). */
int pool_guard_map(struct daemon_shm *shm, uint32_t program, struct arena *arena, int fd,
		   uint32_t count);
/* Stops guarding. Call it before the arena is unmapped. The program need not have a pool file. */
void pool_guard_forget(uint32_t program);
/* Gives up the program's pool file, and counts that once. */
void pool_guard_lose(struct daemon_shm *shm, uint32_t program, struct arena *arena);

#endif
