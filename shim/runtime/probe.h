/*
 * Whether a pointer that the program has given may be followed. A hook that looks into the
 * arguments of a call for the kernel leaves a wild one alone, so that the call fails with EFAULT.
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

/* Some memory has been unmapped or protected. */
void probe_forget(void);

#endif
