/* The calls on an open file that only the write log needs. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "shim/hooks/barriers.h"
#include "shim/hooks/serve.h"

int __fxstat(int version, int fd, struct stat *status);

INLINED long serve_fsync(int fd)
{
	return is_logged(fd) ? persist_sync(fd, SYS_fsync) : USE_KERNEL;
}

EXPORT int fsync(int fd)
{
	return SERVED_OR(serve_fsync(fd), REAL(fsync)(fd));
}

INLINED long serve_fdatasync(int fd)
{
	return is_logged(fd) ? persist_sync(fd, SYS_fdatasync) : USE_KERNEL;
}

EXPORT int fdatasync(int fd)
{
	return SERVED_OR(serve_fdatasync(fd), REAL(fdatasync)(fd));
}

long serve_syncfs(void)
{
	persist_show_all();
	return USE_KERNEL;
}

EXPORT int syncfs(int fd)
{
	return SERVED_OR(serve_syncfs(), REAL(syncfs)(fd));
}

/*
 * lseek(), fstat(), sync_file_range() and the locks, which all depend on the file's bytes or size.
 * Whoever gets a lock next expects to see what was written under it.
 */
INLINED long serve_look_at_fd(int fd)
{
	return look_at_fd(fd);
}

EXPORT off_t lseek(int fd, off_t offset, int whence)
{
	return SERVED_OR(serve_look_at_fd(fd), REAL(lseek)(fd, offset, whence));
}

EXPORT int fstat(int fd, struct stat *status)
{
	return SERVED_OR(serve_look_at_fd(fd), REAL(fstat)(fd, status));
}

EXPORT int fstat64(int fd, struct stat64 *status)
{
	return SERVED_OR(serve_look_at_fd(fd), REAL(fstat64)(fd, status));
}

EXPORT int sync_file_range(int fd, off_t offset, off_t count, unsigned flags)
{
	return SERVED_OR(serve_look_at_fd(fd), REAL(sync_file_range)(fd, offset, count, flags));
}

EXPORT int flock(int fd, int operation)
{
	return SERVED_OR(serve_look_at_fd(fd), REAL(flock)(fd, operation));
}

EXPORT int lockf(int fd, int command, off_t length)
{
	return SERVED_OR(serve_look_at_fd(fd), REAL(lockf)(fd, command, length));
}

ALIAS(lseek64, lseek);
ALIAS(lockf64, lockf);

/* Programs built for glibc before 2.33 call this for fstat(). */
EXPORT int __fxstat(int version UNUSED, int fd, struct stat *status)
{
	return fstat(fd, status);
}

ALIAS(__fxstat64, __fxstat);

INLINED long serve_ftruncate(enum front front, int fd, off_t size)
{
	struct file_barrier barrier;

	return begin_fd_change(&barrier, fd, size)
		       ?: end_change(&barrier, PASS_ON(front, ftruncate, fd, size));
}

EXPORT int ftruncate(int fd, off_t size)
{
	return SERVED_OR(serve_ftruncate(FRONT_LIBC, fd, size), REAL(ftruncate)(fd, size));
}

INLINED long serve_fallocate(enum front front, int fd, int mode, off_t offset, off_t length)
{
	struct file_barrier barrier;

	return begin_fd_change(&barrier, fd, KEEPS_ALL)
		       ?: end_change(&barrier, PASS_ON(front, fallocate, fd, mode, offset, length));
}

EXPORT int fallocate(int fd, int mode, off_t offset, off_t length)
{
	return SERVED_OR(serve_fallocate(FRONT_LIBC, fd, mode, offset, length),
			 REAL(fallocate)(fd, mode, offset, length));
}

INLINED long serve_fchmod(enum front front, int fd, mode_t mode)
{
	struct file_barrier barrier;

	return begin_fd_change(&barrier, fd, KEEPS_ALL)
		       ?: end_change(&barrier, PASS_ON(front, fchmod, fd, mode));
}

EXPORT int fchmod(int fd, mode_t mode)
{
	return SERVED_OR(serve_fchmod(FRONT_LIBC, fd, mode), REAL(fchmod)(fd, mode));
}

INLINED long serve_fchown(enum front front, int fd, uid_t user, gid_t group)
{
	struct file_barrier barrier;

	return begin_fd_change(&barrier, fd, KEEPS_ALL)
		       ?: end_change(&barrier, PASS_ON(front, fchown, fd, user, group));
}

EXPORT int fchown(int fd, uid_t user, gid_t group)
{
	return SERVED_OR(serve_fchown(FRONT_LIBC, fd, user, group), REAL(fchown)(fd, user, group));
}

INLINED long serve_copy_file_range(enum front front, int from, off_t *from_offset, int to,
				   off_t *to_offset, size_t length, unsigned flags)
{
	struct file_barrier barrier;
	long result = look_at_fd(from);

	if (result != USE_KERNEL)
		return result;
	return begin_fd_change(&barrier, to, KEEPS_ALL)
		       ?: end_change(&barrier, PASS_ON(front, copy_file_range, from, from_offset,
						       to, to_offset, length, flags));
}

EXPORT ssize_t copy_file_range(int from, off_t *from_offset, int to, off_t *to_offset,
			       size_t length, unsigned flags)
{
	return SERVED_OR(
		serve_copy_file_range(FRONT_LIBC, from, from_offset, to, to_offset, length, flags),
		REAL(copy_file_range)(from, from_offset, to, to_offset, length, flags));
}

/* The functions below have no system call of their own, and no hook sees those that they make. */

EXPORT int futimens(int fd, const struct timespec times[2])
{
	struct file_barrier barrier;

	return INSIDE_BARRIER(&barrier, begin_fd_change(&barrier, fd, KEEPS_ALL),
			      REAL(futimens)(fd, times));
}

EXPORT int futimes(int fd, const struct timeval times[2])
{
	struct file_barrier barrier;

	return INSIDE_BARRIER(&barrier, begin_fd_change(&barrier, fd, KEEPS_ALL),
			      REAL(futimes)(fd, times));
}

/* This one returns 0 or a positive errno. */
EXPORT int posix_fallocate(int fd, off_t offset, off_t length)
{
	struct file_barrier barrier;
	long result = begin_fd_change(&barrier, fd, KEEPS_ALL);

	if (result == USE_KERNEL)
		return REAL(posix_fallocate)(fd, offset, length);
	return (int)(-result ?: end_change(&barrier, REAL(posix_fallocate)(fd, offset, length)));
}

ALIAS(fallocate64, fallocate);
ALIAS(ftruncate64, ftruncate);
ALIAS(posix_fallocate64, posix_fallocate);
