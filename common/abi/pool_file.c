#include "common/abi/pool_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "common/base/message.h"

/*
 * Ask for the seals first: only files in memory have them, and FUSE might never answer fstatfs().
 */
static bool is_on_tmpfs(int fd)
{
	struct statfs system;

	return sys(SYS_fcntl, fd, F_GET_SEALS) >= 0 && !sys(SYS_fstatfs, fd, &system) &&
	       system.f_type == TMPFS_MAGIC;
}

/*
 * Maps @fd wherever the kernel likes, if it is on tmpfs or persistent memory. A page fault in any
 * other file could wait for a disk or a server. The kernel refuses MAP_SYNC without asking a file
 * system that does not know it.
 */
static long map_anywhere(int fd, size_t size)
{
	int flags = is_on_tmpfs(fd) ? MAP_SHARED : MAP_SHARED_VALIDATE | MAP_SYNC;
	long address = sys(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	return address == -EOPNOTSUPP || address == -ENODEV ? -EMEDIUMTYPE : address;
}

static bool is_allocated(int fd, size_t size)
{
	struct stat status;

	return !sys(SYS_fstat, fd, &status) && S_ISREG(status.st_mode) &&
	       (size_t)status.st_size >= size && (size_t)status.st_blocks * S_BLKSIZE >= size;
}

int pool_file_map(struct arena *arena, int fd, uint32_t count)
{
	size_t size = (size_t)count * LARGE_CHUNK;
	long address, moved = -EINVAL;

	if (!count || count > PERSISTENT_CHUNKS)
		return -EINVAL;
	/*
	 * Map it elsewhere and then move it: with MAP_FIXED, a refusal could leave a hole in the
	 * arena.
	 */
	address = map_anywhere(fd, size);
	if (address < 0)
		return (int)address;
	sys(SYS_madvise, address, size, MADV_DONTDUMP);
	if (is_allocated(fd, size))
		moved = sys(SYS_mremap, address, size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
			    pool_file_place(arena));
	if (moved >= 0)
		return 0;
	sys(SYS_munmap, address, size);
	return (int)moved;
}
