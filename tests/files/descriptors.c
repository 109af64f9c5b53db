/* Calls that make, copy, change and close descriptors. */
#include "world.h"

#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/ioctl.h>

/* What programs built with _FORTIFY_SOURCE call. */
int __open_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);

static long open_somehow(const char *name, int flags)
{
	printf(" open(%s, %#o)", name, flags);
	switch (variant(8)) {
	case 0:
		return open64(name, flags, 0644);
	case 1:
		return openat(AT_FDCWD, name, flags, 0644);
	case 2:
		return syscall(SYS_openat, AT_FDCWD, name, flags, 0644);
	case 3: {
		struct open_how how = { .flags = flags, .mode = flags & O_CREAT ? 0644 : 0 };

		return syscall(SYS_openat2, AT_FDCWD, name, &how, sizeof(how));
	}
	case 4: {
		int directory = open(".", O_PATH), fd = openat64(directory, name, flags, 0644);

		close(directory);
		return fd;
	}
	case 5:
		return flags & O_CREAT ? open(name, flags, 0600) : __open_2(name, flags);
	case 6:
		return flags & O_CREAT ? open(name, flags, 0600)
				       : __openat_2(AT_FDCWD, name, flags);
	default:
		return open(name, flags, 0644);
	}
}

long open_for_appends(int *slot)
{
	int flags = O_CREAT | ONE_OF(O_RDWR, O_RDWR, O_WRONLY) | ONE_OF(O_APPEND, O_APPEND, 0) |
		    ONE_OF(0, 0, 0, 0, O_SYNC, O_DSYNC, O_CLOEXEC, O_CLOEXEC);
	long fd = fill_slot(slot, open_somehow(any_name(), flags));

	if (!(flags & O_APPEND))
		show(lseek(*slot, 0, SEEK_END));
	return fd;
}

CALL(open_again, 5)
{
	return open_for_appends(any_slot());
}

CALL(open_anyhow, 5)
{
	int flags = ONE_OF(O_RDONLY, O_WRONLY, O_RDWR, O_ACCMODE) | ONE_OF(0, O_APPEND) |
		    ONE_OF(0, 0, O_TRUNC, O_CREAT, O_CREAT | O_EXCL, O_NONBLOCK, O_NOFOLLOW,
			   O_DIRECTORY);

	return fill_slot(any_slot(), open_somehow(any_name(), flags));
}

/*
 * The shim does not track an O_PATH descriptor, so it shows only what was written before the open.
 */
CALL(open_for_status, 1)
{
	int fd = (int)open_somehow(any_name(), O_PATH);
	struct stat status;

	if (fd < 0 || fstat(fd, &status))
		return -1;
	show(status.st_size);
	show(write(fd, buffer, 1));
	return close(fd);
}

CALL(create, 1)
{
	return fill_slot(any_slot(), (variant(2) ? creat : creat64)(any_name(), 0644));
}

CALL(open_through_proc, 1)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", *slot);
	return fill_slot(any_slot(), open_somehow(path, O_RDWR | ONE_OF(0, O_APPEND, O_TRUNC)));
}

CALL(duplicate, 4)
{
	switch (variant(4)) {
	case 0:
		return fill_slot(any_slot(), dup(*slot));
	case 1:
		return fill_slot(any_slot(), syscall(SYS_dup, *slot));
	case 2:
		return fill_slot(any_slot(), fcntl(*slot, F_DUPFD, 20));
	default:
		return fill_slot(any_slot(), fcntl64(*slot, F_DUPFD_CLOEXEC, 3));
	}
}

CALL(replace, 3)
{
	int other = *any_slot(), from = variant(2) ? *slot : other;
	int to = from == other ? *slot : other;

	switch (variant(3)) {
	case 0:
		return dup2(from, to);
	case 1:
		return dup3(from, to, ONE_OF(0, O_CLOEXEC));
	default:
		return syscall(SYS_dup3, from, to, 0);
	}
}

CALL(close_one, 6)
{
	int fd = *slot;

	*slot = -1;
	switch (variant(4)) {
	case 0:
		return syscall(SYS_close, fd);
	case 1:
		return close_range(fd, fd, 0);
	default:
		return close(fd);
	}
}

/* That range holds the shim's own descriptors too. */
CALL(close_all, 1)
{
	fflush(NULL);
	for (int i = 0; i < SLOTS; i++)
		world.slots[i] = -1;
	if (variant(2))
		return close_range(3, ~0u, 0);
	closefrom(3);
	return 0;
}

CALL(change_flags, 3)
{
	int flags = show(fcntl(*slot, F_GETFL));

	show(fcntl(*slot, F_GETFD));
	flags ^= ONE_OF(O_APPEND, O_APPEND, O_NONBLOCK, 0);
	return variant(2) ? fcntl(*slot, F_SETFL, flags)
			  : syscall(SYS_fcntl, *slot, F_SETFL, flags);
}

CALL(lock_whole, 2)
{
	return flock(*slot, LOCK_NB | ONE_OF(LOCK_EX, LOCK_SH, LOCK_UN));
}

CALL(lock_range, 3)
{
	struct flock lock = { .l_type = F_WRLCK,
			      .l_whence = ONE_OF(SEEK_SET, SEEK_CUR, SEEK_END),
			      .l_len = 10 };

	return variant(3) ? fcntl(*slot, F_SETLK, &lock) : lockf(*slot, F_TLOCK, 10);
}

/* A process loses its locks on a file when it closes any descriptor of it, as the shim might. */
CALL(find_lock, 4)
{
	struct flock lock = { .l_type = F_WRLCK };

	if (fcntl(*slot, F_OFD_GETLK, &lock))
		return -1;
	show(lock.l_type);
	return lock.l_start;
}

CALL(count_unread, 1)
{
	int count;

	if (ioctl(*slot, FIONREAD, &count))
		return -1;
	printf(" %d", count);
	return 0;
}

CALL(seek, 8)
{
	int whence = ONE_OF(SEEK_SET, SEEK_CUR, SEEK_CUR, SEEK_END, SEEK_END, 99);
	off_t offset = pick(2) ? 0 : ONE_OF(1, -1) * any_offset();

	switch (variant(3)) {
	case 0:
		return lseek(*slot, offset, whence);
	case 1:
		return lseek64(*slot, offset, whence);
	default:
		return syscall(SYS_lseek, *slot, offset, whence);
	}
}
