/*
 * A staging buffer is the part of an extent that the kernel reads into, in place of the program's
 * buffer. A message often takes several reads, each asking for all the rest. So the room that a
 * short read leaves is kept for the read that continues at the same address.
 */
#ifndef ACCEL_SHIM_STAGING_H
#define ACCEL_SHIM_STAGING_H

#include "shim/elide/extent.h"

/* A staging buffer for @length bytes that are meant for @address. Its extent is NULL on failure. */
struct piece staging_take(uintptr_t address, size_t length, struct site *origin);

/* Ends a read whose first @used bytes now have views. It takes over the piece's reference. */
void staging_return(struct piece staging, uintptr_t address, size_t used);

/* Clears the old bytes in the room that is kept. */
void staging_clear_kept(void);

/* Releases all the room that is kept. */
void staging_release_kept(void);
/* Releases the kept room in the extent pool that no read has used since the last call. */
void staging_age(void);

#endif
