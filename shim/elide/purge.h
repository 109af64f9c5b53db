/*
 * The shim's own MADV_DONTNEED on the program's pages. It waits for the fault thread, so it runs
 * without the index lock. From purge_begin() to purge_end() the range is in the_index.purging:
 * faults there wait, and nothing fills it, so that afterwards it is absent for certain.
 */
#ifndef ACCEL_SHIM_PURGE_H
#define ACCEL_SHIM_PURGE_H

#include "shim/elide/index.h"

/* Purges the pages, and returns whether they are gone. It releases the index lock meanwhile. */
bool purge_begin(struct range pages);
/* Wakes the faults that have waited. */
void purge_end(void);

#endif
