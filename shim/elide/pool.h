/*
 * A private copy of jemalloc, which never meets the program's allocator or its settings. It starts
 * at its first use. Call these inside a call (call.h), and without the index lock.
 */
#ifndef ACCEL_SHIM_POOL_H
#define ACCEL_SHIM_POOL_H

#include "common/base.h"

/* At the shim's start. Returns false if the pool cannot be used. */
bool pool_prepare(void);

/* The shim's own memory. It never faults into the userfaultfd. */
void *pool_take(size_t size, bool page_aligned);
/* In place. Returns the size that remains. */
size_t pool_shrink(void *memory, size_t size);

/* Page-aligned blocks for the program. They are reused by size, and so tend to stay absent. */
void *pool_take_block(size_t size);

#define BLOCK_SPACE ((uintptr_t)16 << 30)
extern _Atomic uintptr_t blocks_start;

static inline bool is_block(const void *memory)
{
	return unlikely((uintptr_t)memory - load_relaxed(&blocks_start) < BLOCK_SPACE);
}

/* For both kinds. @memory may be NULL. */
void pool_return(void *memory);
size_t pool_size_of(const void *memory);

/* Gives unused memory back to the kernel. */
void pool_trim(void);

void pool_before_fork(void);
void pool_after_fork(bool in_child);

#endif
