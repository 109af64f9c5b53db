/* The shim's private memory. It never calls malloc, which may itself be calling a hook. */
#ifndef ACCEL_SHIM_MEMORY_H
#define ACCEL_SHIM_MEMORY_H

#include "common/base/base.h"

/* The linker's bounds of the shim's zeroed data. */
extern char __bss_start[] __attribute__((visibility("hidden")));
extern char _end[] __attribute__((visibility("hidden")));

/* That data is mostly untouched tables, which transparent huge pages would back by megabytes. */
void memory_prepare(void);

/*
 * The shim's large mappings that are mostly untouched, which mlockall() must leave alone. They are
 * its zeroed data, each large one from map_apart(), and those that are noted here. With no room to
 * note one, it is locked like the program's own.
 */
struct sparse_range {
	uintptr_t start, end;
};

void sparse_note(const void *start, size_t size);
void sparse_forget(const void *start);
/* The first that ends after @address. If there is none, both of its bounds are UINTPTR_MAX. */
struct sparse_range sparse_range_after(uintptr_t address);

/*
 * Objects of one size, under their owner's lock. Their memory is never unmapped, and freeing leaves
 * the first word alone or zeroes it, so a reference count there may be read through a stale
 * pointer. Beyond a megabyte of free objects, blocks that become empty give their pages back.
 */
struct slab {
	size_t size;
	bool apart;		  /* whether its memory comes from map_apart() */
	struct slab_block *roomy; /* a list of the blocks that have room */
	uint32_t empty_blocks;	  /* of those, the unused ones that still have their pages */
};

/* Returns NULL when memory is short. The object is not cleared. */
void *slab_take(struct slab *slab);
void slab_return(struct slab *slab, void *object);

/* Working memory for one call. It needs no lock. */
void *scratch_take(size_t size);
void scratch_return(void *scratch);

/*
 * Zeroed memory between two guard pages, or NULL. It cannot merge with a mapping of the program,
 * and so is never registered with the userfaultfd.
 */
void *map_apart(size_t size);
void unmap_apart(void *memory, size_t size);

/*
 * But it may land where the program has just unmapped something. So whoever registers takes the
 * count before it looks at the mappings. If none has been made since, apart_hold() returns true and
 * makes map_apart() wait until the release. One holder at a time.
 */
uint32_t apart_count(void);
bool apart_hold(uint32_t count);
void apart_release(void);

#endif
