/* What the kernel says of this process. These need the layout lock, and allocate nothing. */
#ifndef ACCEL_SHIM_PROCFS_H
#define ACCEL_SHIM_PROCFS_H

#include "common/base/base.h"

struct mapping {
	uintptr_t start, end;
	uint64_t inode; /* of its file, or 0 */
	bool anonymous; /* private and anonymous, and not the main stack */
	bool read_write;
	bool io_ring;
};

/*
 * Calls @callback for each mapping, in ascending order, until it returns false. Returns 0 or a
 * negative errno.
 */
int procfs_mappings(bool (*callback)(const struct mapping *mapping, void *context), void *context);

/* As mincore(). Returns 0 or a negative errno. */
int procfs_resident(uintptr_t start, size_t pages, uint8_t *resident);

/* In KiB. */
struct memory_use {
	long pinned;
	long not_data; /* mapped, but shared or not writable */
};

/* Returns 0 or a negative errno. */
int procfs_memory_use(struct memory_use *use);

/* The number after @label in the thread's status, or a negative errno. */
long procfs_status(const char *label);

#endif
