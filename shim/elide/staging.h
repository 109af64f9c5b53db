/*
 * Where the kernel's reads land. A message often comes in several, each asking for all the rest, so
 * an extent that a read has left short is kept for the one that goes on at the same address.
 */
#ifndef ACCEL_SHIM_STAGING_H
#define ACCEL_SHIM_STAGING_H

#include "shim/elide/extent.h"

/* Room for @length bytes that are meant for @address. Its extent is NULL if memory is short. */
struct piece staging_take(uintptr_t address, size_t length, struct site *origin);

/* The first @used bytes have been read, and are in use. It takes the reference. */
void staging_return(struct piece staging, uintptr_t address, size_t used);

/* Clears the old bytes in the room that is kept. */
void staging_clear_kept(void);

/* Lets go of every extent that is kept. */
void staging_release_kept(void);
/* Lets go of the pool's extents that no read has used since the last call. */
void staging_age(void);

#endif
