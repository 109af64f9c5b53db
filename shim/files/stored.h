/* Tells files on a disk or in memory from those that only look like regular files. */
#ifndef ACCEL_SHIM_STORED_H
#define ACCEL_SHIM_STORED_H

#include <linux/magic.h>
#include <sys/vfs.h>

#include "shim/runtime/libc.h"

/* Whether the regular file @fd stores what is written to it, unlike one in /proc. */
static inline bool fd_is_stored(int fd)
{
	struct statfs system = { 0 };

	return !sys(SYS_fstatfs, fd, &system) &&
	       (system.f_blocks || system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

#endif
