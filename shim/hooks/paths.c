/* The calls that inspect, change or remove a file by name. Only the write log needs them. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

#include "shim/hooks/barriers.h"
#include "shim/hooks/serve.h"

int __xstat(int version, const char *path, struct stat *status);
int __xstat64(int version, const char *path, struct stat64 *status);
int __lxstat(int version, const char *path, struct stat *status);
int __lxstat64(int version, const char *path, struct stat64 *status);
int __fxstatat(int version, int directory, const char *path, struct stat *status, int flags);
int __fxstatat64(int version, int directory, const char *path, struct stat64 *status, int flags);

/* The whole stat family. The file's size and times must include the writes that are pending. */
INLINED long serve_stat(int directory, const char *path, int flags)
{
	struct file_barrier barrier;

	if (!paths_may_be_logged())
		return USE_KERNEL;
	return file_barrier_begin_path(&barrier, directory, path, flags, USE_LOOK, KEEPS_ALL)
		       ?: USE_KERNEL;
}

EXPORT int stat(const char *path, struct stat *status)
{
	return SERVED_OR(serve_stat(AT_FDCWD, path, 0), REAL(stat)(path, status));
}

EXPORT int stat64(const char *path, struct stat64 *status)
{
	return SERVED_OR(serve_stat(AT_FDCWD, path, 0), REAL(stat64)(path, status));
}

EXPORT int lstat(const char *path, struct stat *status)
{
	return SERVED_OR(serve_stat(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW),
			 REAL(lstat)(path, status));
}

EXPORT int lstat64(const char *path, struct stat64 *status)
{
	return SERVED_OR(serve_stat(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW),
			 REAL(lstat64)(path, status));
}

EXPORT int fstatat(int directory, const char *path, struct stat *status, int flags)
{
	return SERVED_OR(serve_stat(directory, path, flags),
			 REAL(fstatat)(directory, path, status, flags));
}

EXPORT int fstatat64(int directory, const char *path, struct stat64 *status, int flags)
{
	return SERVED_OR(serve_stat(directory, path, flags),
			 REAL(fstatat64)(directory, path, status, flags));
}

EXPORT int statx(int directory, const char *path, int flags, unsigned mask, struct statx *status)
{
	return SERVED_OR(serve_stat(directory, path, flags),
			 REAL(statx)(directory, path, flags, mask, status));
}

/* Programs built for glibc before 2.33 call these six. */

EXPORT int __xstat(int version UNUSED, const char *path, struct stat *status)
{
	return stat(path, status);
}

EXPORT int __xstat64(int version UNUSED, const char *path, struct stat64 *status)
{
	return stat64(path, status);
}

EXPORT int __lxstat(int version UNUSED, const char *path, struct stat *status)
{
	return lstat(path, status);
}

EXPORT int __lxstat64(int version UNUSED, const char *path, struct stat64 *status)
{
	return lstat64(path, status);
}

EXPORT int __fxstatat(int version UNUSED, int directory, const char *path, struct stat *status,
		      int flags)
{
	return fstatat(directory, path, status, flags);
}

EXPORT int __fxstatat64(int version UNUSED, int directory, const char *path, struct stat64 *status,
			int flags)
{
	return fstatat64(directory, path, status, flags);
}

INLINED long serve_truncate(enum front front, const char *path, off_t size)
{
	struct file_barrier barrier;

	return begin_path_change(&barrier, AT_FDCWD, path, 0, size)
		       ?: end_change(&barrier, PASS_ON(front, truncate, path, size));
}

EXPORT int truncate(const char *path, off_t size)
{
	return SERVED_OR(serve_truncate(FRONT_LIBC, path, size), REAL(truncate)(path, size));
}

ALIAS(truncate64, truncate);

/*
 * Begins a change of a file's times, mode or owner, as begin_path_change() does. The file leaves
 * the log, because a later write-back would set its times again, and because a sync must now reach
 * the file itself.
 */
static inline long begin_metadata_change(struct file_barrier *barrier, int directory,
					 const char *path, int flags)
{
	return begin_path_change(barrier, directory, path, flags, KEEPS_ALL);
}

/* For this call and the next, a NULL @path means @directory itself. */
INLINED long serve_utimensat(enum front front, int directory, const char *path,
			     const struct timespec times[2], int flags)
{
	struct file_barrier barrier;

	return begin_metadata_change(&barrier, directory, path, path ? flags : AT_EMPTY_PATH)
		       ?: end_change(&barrier,
				     PASS_ON(front, utimensat, directory, path, times, flags));
}

EXPORT int utimensat(int directory, const char *path, const struct timespec times[2], int flags)
{
	return SERVED_OR(serve_utimensat(FRONT_LIBC, directory, path, times, flags),
			 REAL(utimensat)(directory, path, times, flags));
}

INLINED long serve_futimesat(enum front front, int directory, const char *path,
			     const struct timeval times[2])
{
	struct file_barrier barrier;

	return begin_metadata_change(&barrier, directory, path, path ? 0 : AT_EMPTY_PATH)
		       ?: end_change(&barrier,
				     PASS_ON_OLD(front, futimesat, directory, path, times));
}

EXPORT int futimesat(int directory, const char *path, const struct timeval times[2])
{
	return SERVED_OR(serve_futimesat(FRONT_LIBC, directory, path, times),
			 REAL(futimesat)(directory, path, times));
}

INLINED long serve_utimes(enum front front, const char *path, const struct timeval times[2])
{
	struct file_barrier barrier;

	return begin_metadata_change(&barrier, AT_FDCWD, path, 0)
		       ?: end_change(&barrier, PASS_ON_OLD(front, utimes, path, times));
}

EXPORT int utimes(const char *path, const struct timeval times[2])
{
	return SERVED_OR(serve_utimes(FRONT_LIBC, path, times), REAL(utimes)(path, times));
}

INLINED long serve_utime(enum front front, const char *path, const struct utimbuf *times)
{
	struct file_barrier barrier;

	return begin_metadata_change(&barrier, AT_FDCWD, path, 0)
		       ?: end_change(&barrier, PASS_ON_OLD(front, utime, path, times));
}

EXPORT int utime(const char *path, const struct utimbuf *times)
{
	return SERVED_OR(serve_utime(FRONT_LIBC, path, times), REAL(utime)(path, times));
}

INLINED long serve_chmod(enum front front, const char *path, mode_t mode)
{
	struct file_barrier barrier;

	return begin_metadata_change(&barrier, AT_FDCWD, path, 0)
		       ?: end_change(&barrier, PASS_ON_OLD(front, chmod, path, mode));
}

EXPORT int chmod(const char *path, mode_t mode)
{
	return SERVED_OR(serve_chmod(FRONT_LIBC, path, mode), REAL(chmod)(path, mode));
}

/* Only libc's function takes @flags. */
INLINED long serve_fchmodat(enum front front, int directory, const char *path, mode_t mode,
			    int flags)
{
	struct file_barrier barrier;

	return begin_metadata_change(&barrier, directory, path, flags)
		       ?: end_change(&barrier,
				     PASS_ON(front, fchmodat, directory, path, mode, flags));
}

EXPORT int fchmodat(int directory, const char *path, mode_t mode, int flags)
{
	return SERVED_OR(serve_fchmodat(FRONT_LIBC, directory, path, mode, flags),
			 REAL(fchmodat)(directory, path, mode, flags));
}

INLINED long serve_chown(enum front front, const char *path, uid_t user, gid_t group)
{
	struct file_barrier barrier;

	return begin_metadata_change(&barrier, AT_FDCWD, path, 0)
		       ?: end_change(&barrier, PASS_ON_OLD(front, chown, path, user, group));
}

EXPORT int chown(const char *path, uid_t user, gid_t group)
{
	return SERVED_OR(serve_chown(FRONT_LIBC, path, user, group),
			 REAL(chown)(path, user, group));
}

INLINED long serve_lchown(enum front front, const char *path, uid_t user, gid_t group)
{
	struct file_barrier barrier;

	return begin_metadata_change(&barrier, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)
		       ?: end_change(&barrier, PASS_ON_OLD(front, lchown, path, user, group));
}

EXPORT int lchown(const char *path, uid_t user, gid_t group)
{
	return SERVED_OR(serve_lchown(FRONT_LIBC, path, user, group),
			 REAL(lchown)(path, user, group));
}

INLINED long serve_fchownat(enum front front, int directory, const char *path, uid_t user,
			    gid_t group, int flags)
{
	struct file_barrier barrier;

	return begin_metadata_change(&barrier, directory, path, flags)
		       ?: end_change(&barrier,
				     PASS_ON(front, fchownat, directory, path, user, group, flags));
}

EXPORT int fchownat(int directory, const char *path, uid_t user, gid_t group, int flags)
{
	return SERVED_OR(serve_fchownat(FRONT_LIBC, directory, path, user, group, flags),
			 REAL(fchownat)(directory, path, user, group, flags));
}

INLINED long serve_unlink(enum front front, const char *path)
{
	struct file_barrier barrier;

	return begin_unlink(&barrier, AT_FDCWD, path)
		       ?: end_change(&barrier, PASS_ON_OLD(front, unlink, path));
}

EXPORT int unlink(const char *path)
{
	return SERVED_OR(serve_unlink(FRONT_LIBC, path), REAL(unlink)(path));
}

INLINED long serve_unlinkat(enum front front, int directory, const char *path, int flags)
{
	struct file_barrier barrier;

	return begin_unlink(&barrier, directory, path)
		       ?: end_change(&barrier, PASS_ON(front, unlinkat, directory, path, flags));
}

EXPORT int unlinkat(int directory, const char *path, int flags)
{
	return SERVED_OR(serve_unlinkat(FRONT_LIBC, directory, path, flags),
			 REAL(unlinkat)(directory, path, flags));
}

/* The whole rename family. */
INLINED long serve_rename(int from_directory, const char *from, int to_directory, const char *to,
			  unsigned flags)
{
	return paths_may_be_logged() ? persist_rename(from_directory, from, to_directory, to, flags)
				     : USE_KERNEL;
}

EXPORT int renameat2(int from_directory, const char *from, int to_directory, const char *to,
		     unsigned flags)
{
	return SERVED_OR(serve_rename(from_directory, from, to_directory, to, flags),
			 REAL(renameat2)(from_directory, from, to_directory, to, flags));
}

EXPORT int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
	return SERVED_OR(serve_rename(from_directory, from, to_directory, to, 0),
			 REAL(renameat)(from_directory, from, to_directory, to));
}

EXPORT int rename(const char *from, const char *to)
{
	return SERVED_OR(serve_rename(AT_FDCWD, from, AT_FDCWD, to, 0), REAL(rename)(from, to));
}

/* The functions below have no system call of their own, and no hook sees those that they make. */

EXPORT int lutimes(const char *path, const struct timeval times[2])
{
	struct file_barrier barrier;

	return INSIDE_BARRIER(&barrier,
			      begin_metadata_change(&barrier, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW),
			      REAL(lutimes)(path, times));
}

EXPORT int lchmod(const char *path, mode_t mode)
{
	struct file_barrier barrier;

	return INSIDE_BARRIER(&barrier,
			      begin_metadata_change(&barrier, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW),
			      REAL(lchmod)(path, mode));
}

EXPORT int remove(const char *path)
{
	struct file_barrier barrier;

	return INSIDE_BARRIER(&barrier, begin_unlink(&barrier, AT_FDCWD, path), REAL(remove)(path));
}
