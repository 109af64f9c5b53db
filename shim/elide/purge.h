/*
 * A purge waits for the fault thread, so it runs without the index lock. Meanwhile its range is
 * settling: faults there wait, and nothing fills it, so that afterwards it is absent for certain.
 * Both calls need the index lock, and the layout lock is held from the first to the second.
 */
#ifndef ACCEL_SHIM_PURGE_H
#define ACCEL_SHIM_PURGE_H

#include "shim/elide/index.h"

void settling_begin(struct range pages);
void settling_end(void);

#endif
