/*
 * Where the kernel's reads land. A message often comes in several, each asking for all the rest, so
 * an extent that a read has left short is kept for the one that goes on at the same address.
 */
#ifndef ACCEL_SHIM_LANDING_H
#define ACCEL_SHIM_LANDING_H

#include "shim/elide/extent.h"

/* Room for @length bytes that are meant for @address. Its extent is NULL if memory is short. */
struct piece landing_take(uintptr_t address, size_t length, struct site *origin);

/* The first @used bytes have been read, and are in use. It takes the reference. */
void landing_return(struct piece landing, uintptr_t address, size_t used);

/* Clears the old bytes in the room that is kept. */
void landings_clear(void);

/* Lets go of every extent that is kept. */
void landings_close(void);
/* Lets go of the pool's extents that no read has used since the last call. */
void landings_age(void);

#endif
