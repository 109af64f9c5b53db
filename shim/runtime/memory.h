/* The shim's private memory. It never calls malloc, which may itself be calling a hook. */
#ifndef ACCEL_SHIM_MEMORY_H
#define ACCEL_SHIM_MEMORY_H

#include "common/base/base.h"

/* The linker's bounds of the shim's zeroed data. */
extern char __bss_start[] __attribute__((visibility("hidden")));
extern char _end[] __attribute__((visibility("hidden")));

/*
 * Turns off transparent huge pages for the zeroed data. It is mostly untouched tables, which would
 * otherwise take megabytes.
 */
void memory_prepare(void);

/*
 * A sparse range is a large mapping of the shim's that is mostly untouched, and that mlockall()
 * must therefore leave alone. The sparse ranges are the zeroed data, each mapping of 1 MiB or more
 * from map_apart(), and those given to sparse_note(). If the table of ranges is full, a further one
 * is locked like the program's own memory.
 */
struct sparse_range {
	uintptr_t start, end;
};

void sparse_note(const void *start, size_t size);
void sparse_forget(const void *start);
/*
 * The first sparse range that ends after @address. If there is none, both bounds are UINTPTR_MAX.
 */
struct sparse_range sparse_range_after(uintptr_t address);

/*
 * An allocator for objects of one size. The caller provides the locking. The memory is never
 * unmapped, and freeing an object leaves its first word alone or zeroes it, so a refcount in that
 * word may be read through a stale pointer. Once 1 MiB of blocks is empty, further blocks that
 * become empty give their pages back to the kernel.
 */
struct slab {
	size_t size;
	bool apart;		      /* whether its memory comes from map_apart() */
	struct slab_block *with_room; /* a list of the blocks that have room */
	uint32_t empty_blocks;	      /* how many of them are empty but still have their pages */
};

/* Returns NULL when memory is short. The object is not cleared. */
void *slab_take(struct slab *slab);
void slab_return(struct slab *slab, void *object);

/* Working memory for one call. It needs no lock. */
void *scratch_take(size_t size);
void scratch_return(void *scratch);

/*
 * Maps zeroed memory between two guard pages, or returns NULL. The guards keep it from merging with
 * a mapping of the program's, so it is never registered with the userfaultfd as part of one.
 */
void *map_apart(size_t size);
void unmap_apart(void *memory, size_t size);

/*
 * map_apart() may still get addresses that the program has just unmapped, and that elision is about
 * to register. To prevent that, elision reads apart_count() before it examines the mappings, and
 * passes the value to apart_hold() before it registers one. apart_hold() returns false if
 * map_apart() has run since. Otherwise it returns true, and map_apart() waits until
 * apart_release(). Only one thread may hold at a time.
 */
uint32_t apart_count(void);
bool apart_hold(uint32_t count);
void apart_release(void);

#endif
