/*
 * A purge waits for the fault thread, so it runs without the index lock. Meanwhile its range is
 * settling: faults there wait, and nothing fills it, so that afterwards it is absent for certain.
 */
#ifndef ACCEL_SHIM_PURGE_H
#define ACCEL_SHIM_PURGE_H

#include "shim/elide/index.h"

/* Returns whether the pages are gone. It lets go of the index lock meanwhile. */
bool purge_begin(struct range pages);
void purge_end(void);

#endif
