/* The program's allocator, as far as the shim can see it. */
#ifndef ACCEL_SHIM_HEAP_H
#define ACCEL_SHIM_HEAP_H

#include "common/base/base.h"

/* Finds out which allocator the program uses. Call before the first page becomes lazy. */
void heap_prepare(void);

#endif
