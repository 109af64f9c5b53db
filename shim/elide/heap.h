/* The program's allocator, as far as the shim can see it. */
#ifndef ACCEL_SHIM_HEAP_H
#define ACCEL_SHIM_HEAP_H

#include "common/base.h"

/* Before the first page becomes lazy. */
void heap_prepare(void);

/* New memory at @address is being made lazy. If it is a recent allocation, its site gets blocks. */
void heap_note_destination(uintptr_t address);

#endif
