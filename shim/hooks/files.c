/* The calls on an open file that only the write log needs, and the ways out of a process. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "shim/hooks/hook.h"

int fsync(int fd)
{
	return is_logged(fd) ? (int)libc_result(persist_sync(fd, SYS_fsync)) : REAL(fsync)(fd);
}

int fdatasync(int fd)
{
	return is_logged(fd) ? (int)libc_result(persist_sync(fd, SYS_fdatasync))
			     : REAL(fdatasync)(fd);
}

int syncfs(int fd)
{
	persist_show_all();
	return REAL(syncfs)(fd);
}

/* The first parameter of each is `fd`. */
#define LOOKING_HOOK(type, name, parameters, arguments) \
	type name parameters                            \
	{                                               \
		LOOK_AT(fd)                             \
		return REAL(name) arguments;            \
	}

LOOKING_HOOK(off_t, lseek, (int fd, off_t offset, int whence), (fd, offset, whence))
LOOKING_HOOK(int, fstat, (int fd, struct stat *status), (fd, status))
LOOKING_HOOK(int, fstat64, (int fd, struct stat64 *status), (fd, status))
LOOKING_HOOK(int, sync_file_range, (int fd, off_t offset, off_t count, unsigned flags),
	     (fd, offset, count, flags))
/* Whoever gets the lock next expects to see what was written under it. */
LOOKING_HOOK(int, flock, (int fd, int operation), (fd, operation))
LOOKING_HOOK(int, lockf, (int fd, int command, off_t length), (fd, command, length))

ALIAS(lseek64, lseek);
ALIAS(lockf64, lockf);

/* Programs built for glibc before 2.33 call these. */
int __fxstat(int version, int fd, struct stat *status);

int __fxstat(int version UNUSED, int fd, struct stat *status)
{
	return fstat(fd, status);
}

ALIAS(__fxstat64, __fxstat);

#define CHANGING_HOOK(name, parameters, arguments)         \
	int name parameters                                \
	{                                                  \
		return CHANGING(fd, REAL(name) arguments); \
	}

CHANGING_HOOK(fallocate, (int fd, int mode, off_t offset, off_t length), (fd, mode, offset, length))
CHANGING_HOOK(futimens, (int fd, const struct timespec times[2]), (fd, times))
CHANGING_HOOK(futimes, (int fd, const struct timeval times[2]), (fd, times))
CHANGING_HOOK(fchmod, (int fd, mode_t mode), (fd, mode))
CHANGING_HOOK(fchown, (int fd, uid_t user, gid_t group), (fd, user, group))

int ftruncate(int fd, off_t size)
{
	return ON_FD(fd, USE_CHANGE, size, REAL(ftruncate)(fd, size));
}

/* It returns its error. */
int posix_fallocate(int fd, off_t offset, off_t length)
{
	int result = CHANGING(fd, REAL(posix_fallocate)(fd, offset, length));

	return result < 0 ? errno : result;
}

ALIAS(fallocate64, fallocate);
ALIAS(ftruncate64, ftruncate);
ALIAS(posix_fallocate64, posix_fallocate);

ssize_t copy_file_range(int from, off_t *from_offset, int to, off_t *to_offset, size_t length,
			unsigned flags)
{
	LOOK_AT(from)
	return CHANGING(to, REAL(copy_file_range)(from, from_offset, to, to_offset, length, flags));
}

/* exit() runs the shim's destructor. These do not. */
#define EXIT_HOOK(name)                  \
	void name(int status)            \
	{                                \
		persist_withdraw();      \
		REAL(name)(status);      \
		__builtin_unreachable(); \
	}

EXIT_HOOK(_exit)
EXIT_HOOK(_Exit)
EXIT_HOOK(quick_exit)

/* Its parent ends by an _exit() inside libc. */
int daemon(int keep_directory, int keep_streams)
{
	bool withdrawn = persist_withdraw();
	int result = REAL(daemon)(keep_directory, keep_streams);

	if (withdrawn)
		persist_resume();
	return result;
}
