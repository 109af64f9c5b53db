#include "wlog/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/message.h"
#include "wlog/files.h"

enum lock_byte {
	GUARD,
	OWNER
};

int wlog_directory_fail(struct wlog_directory *directory, int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(directory->problem, sizeof(directory->problem), format, arguments);
	va_end(arguments);
	return error;
}

int wlog_directory_cannot(struct wlog_directory *directory, int error, const char *verb,
			  const char *name)
{
	bool inside = name[0] != '/';

	return wlog_directory_fail(directory, error, "cannot %s %s%s%s: %s", verb,
				   inside ? directory->path : "", inside ? "/" : "", name,
				   strerrordesc_np(-error));
}

/* Returns a negative errno, or the type of lock that F_OFD_GETLK has found. */
static int lock_byte(int fd, int command, short type, enum lock_byte byte)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };
	long error;

	while ((error = sys(SYS_fcntl, fd, command, &lock)) == -EINTR)
		continue;
	return error ? (int)error : lock.l_type;
}

int wlog_directory_file(struct wlog_directory *directory, const char *name, int flags)
{
	int fd = file_open(directory->fd, name, flags | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR);
	struct stat status = { 0 };

	if (fd < 0)
		return wlog_directory_cannot(directory, fd, "open", name);
	/* The umask may have removed the user's own permissions. */
	if (flags & O_EXCL)
		sys(SYS_fchmod, fd, S_IRUSR | S_IWUSR);
	if (!sys(SYS_fstat, fd, &status) && S_ISREG(status.st_mode) &&
	    status.st_uid == sys(SYS_geteuid) && !(status.st_mode & (S_IRWXG | S_IRWXO)))
		return fd;
	sys(SYS_close, fd);
	return wlog_directory_fail(directory, -EPERM,
				   "%s/%s is not a file private to this user (it has owner %u and "
				   "mode %o); use a directory of your own, or mode 600",
				   directory->path, name, status.st_uid, status.st_mode & ALLPERMS);
}

static int check_privacy(struct wlog_directory *directory)
{
	struct stat status = { 0 };

	sys(SYS_fstat, directory->fd, &status);
	if (status.st_uid && status.st_uid != sys(SYS_geteuid))
		return wlog_directory_fail(
			directory, -EPERM,
			"%s belongs to another user (%u); use a directory of your own",
			directory->path, status.st_uid);
	if ((status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH)
		return wlog_directory_fail(directory, -EPERM,
					   "anyone could replace the files in %s; give it mode 700",
					   directory->path);
	return 0;
}

static int open_lock(struct wlog_directory *directory)
{
	int fd = wlog_directory_file(directory, WLOG_LOCK, O_RDWR | O_CREAT | O_EXCL);

	return fd == -EEXIST ? wlog_directory_file(directory, WLOG_LOCK, O_RDWR) : fd;
}

int wlog_directory_open(struct wlog_directory *directory, const char *path)
{
	int32_t owner = 0;
	int result;

	directory->path = path;
	directory->lock = -1;
	directory->fd = (int)sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (directory->fd < 0)
		return wlog_directory_fail(directory, directory->fd, "cannot open %s: %s", path,
					   strerrordesc_np(-directory->fd));
	directory->lock = check_privacy(directory) ?: open_lock(directory);
	if (directory->lock < 0)
		return directory->lock;
	result = lock_byte(directory->lock, F_OFD_SETLKW, F_WRLCK, GUARD);
	if (result >= 0)
		result = lock_byte(directory->lock, F_OFD_GETLK, F_WRLCK, OWNER);
	if (result < 0)
		return wlog_directory_cannot(directory, result, "lock", WLOG_LOCK);
	if (result == F_UNLCK)
		return 0;
	file_read_at(directory->lock, &owner, sizeof(owner), 0);
	return wlog_directory_fail(
		directory, -EBUSY,
		"%s is in use by process %d; each program needs a directory of its own", path,
		owner);
}

int wlog_directory_own(struct wlog_directory *directory)
{
	int fd = wlog_directory_file(directory, WLOG_LOCK, O_RDWR), result;
	int32_t owner = (int32_t)sys(SYS_getpid);

	if (fd < 0)
		return fd;
	result = lock_byte(fd, F_OFD_SETLK, F_WRLCK, OWNER);
	if (result >= 0)
		result = file_write_at(fd, &owner, sizeof(owner), 0);
	if (!result)
		return fd;
	sys(SYS_close, fd);
	return wlog_directory_cannot(directory, result, "lock", WLOG_LOCK);
}

int wlog_directory_clear(struct wlog_directory *directory)
{
	long error = sys(SYS_unlinkat, directory->fd, WLOG_LOG, 0);

	/*
	 * Make the removal durable first. A log that reappeared after a power cut would have no
	 * pool file, and be out of date.
	 */
	if (!error)
		error = sys(SYS_fsync, directory->fd);
	if (error && error != -ENOENT)
		return wlog_directory_cannot(directory, (int)error, "remove", WLOG_LOG);
	sys(SYS_unlinkat, directory->fd, WLOG_NEW_LOG, 0);
	sys(SYS_unlinkat, directory->fd, WLOG_POOL, 0);
	return 0;
}

/* Unlocks explicitly. Closing is not enough, since a child or a mapping may share the open file. */
void wlog_directory_drop_guard(struct wlog_directory *directory)
{
	if (directory->lock < 0)
		return;
	lock_byte(directory->lock, F_OFD_SETLK, F_UNLCK, GUARD);
	sys(SYS_close, directory->lock);
	directory->lock = -1;
}

void wlog_directory_close(struct wlog_directory *directory)
{
	wlog_directory_drop_guard(directory);
	if (directory->fd >= 0)
		sys(SYS_close, directory->fd);
	directory->fd = -1;
}
