/*
 * A program with a write log has a pool file. The shim and both daemons map its start over the
 * arena's persistent chunks, so what is received there lies in the file with no further copy.
 */
#ifndef ACCEL_POOL_FILE_H
#define ACCEL_POOL_FILE_H

#include "common/abi/arena.h"

static inline uint8_t *pool_file_place(struct arena *arena)
{
	return arena->store.bytes + chunk_offset(FIRST_PERSISTENT);
}

/*
 * Maps the first @count chunks of @fd, which may be any descriptor. Returns 0, or a negative errno
 * with the arena as it was: -EMEDIUMTYPE if the file is on neither tmpfs nor persistent memory.
 */
int pool_file_map(struct arena *arena, int fd, uint32_t count);

#endif
