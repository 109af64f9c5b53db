/* The NUMA node and the CPUs on which acceld has put itself, the fast path and their memory. */
#ifndef ACCEL_PLACEMENT_H
#define ACCEL_PLACEMENT_H

#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/base/cpus.h"
#include "common/base/message.h"

#define NO_NODE (-1)
#define HUGE_PAGE_BYTES ((size_t)2 * MIB)

struct placement {
	int32_t node;	     /* the network device's NUMA node, or NO_NODE */
	char interface[16];  /* the device's name, if it is shared with the kernel */
	char device[20];     /* the device's PCI address, or empty */
	cpu_set_t node_cpus; /* the CPUs of `node`; empty with NO_NODE */
	cpu_set_t fast_cpus; /* the CPUs that the fast path may use */
};

/*
 * Returns an address hint for mmap() that is aligned to a huge page and has @size free bytes, or
 * NULL. A huge page of shared memory takes a single TLB entry only in an aligned mapping, and the
 * kernel does not align such mappings by itself.
 */
static inline void *huge_aligned_room(size_t size)
{
	long room = sys(SYS_mmap, NULL, size + HUGE_PAGE_BYTES, PROT_NONE,
			MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (room < 0)
		return NULL;
	sys(SYS_munmap, room, size + HUGE_PAGE_BYTES);
	return (void *)(((size_t)room + HUGE_PAGE_BYTES - 1) & -HUGE_PAGE_BYTES);
}

#endif
