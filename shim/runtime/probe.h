/*
 * Checks whether a pointer from the program may be dereferenced. A hook that inspects the arguments
 * of a call for the kernel passes a bad pointer on untouched, so that the call fails with EFAULT as
 * it would without the shim.
 */
#ifndef ACCEL_SHIM_PROBE_H
#define ACCEL_SHIM_PROBE_H

#include <limits.h>
#include <sys/uio.h>

#include "common/base/base.h"

/* Each costs a system call, unless the thread has lately asked about the same pages. */
bool probe_can_read(const void *memory, size_t length);
bool probe_can_write(void *memory, size_t length);

static inline bool probe_vector(const struct iovec *iov, size_t count)
{
	return count <= IOV_MAX && probe_can_read(iov, count * sizeof(*iov));
}

/* Empties every thread's cache of good pages. Call it when memory is unmapped or protected. */
void probe_forget(void);

#endif
