/* Calls that ask for, or change, a file's size, names, mode and times. */
#include "world.h"

#include <sys/time.h>
#include <utime.h>

/* The calls set times before this one, in seconds since 1970. A write sets the present time. */
#define LONG_AGO 1000000

static long show_status(long result, const struct stat *status)
{
	if (result == 0)
		printf(" size %ld links %ld mode %o time %ld", status->st_size,
		       (long)status->st_nlink, status->st_mode,
		       status->st_mtime < LONG_AGO ? status->st_mtime : -1);
	return result;
}

static long extended_status(int directory, const char *name, int flags)
{
	struct statx status;

	if (variant(2) ? statx(directory, name, flags, STATX_SIZE, &status)
		       : syscall(SYS_statx, directory, name, flags, STATX_SIZE, &status))
		return -1;
	return (long)status.stx_size;
}

CALL(status_of_descriptor, 6)
{
	int fd = pick(2) ? *slot : *any_slot();
	struct stat status;

	switch (variant(5)) {
	case 0:
		return show_status(fstat(fd, &status), &status);
	case 1:
		return show_status(fstat64(fd, (struct stat64 *)&status), &status);
	case 2:
		return show_status(fstatat(fd, "", &status, AT_EMPTY_PATH), &status);
	case 3:
		return show_status(syscall(SYS_fstat, fd, &status), &status);
	default:
		return extended_status(fd, "", AT_EMPTY_PATH);
	}
}

CALL(status_of_name, 8)
{
	const char *name = any_name();
	struct stat status;

	switch (variant(8)) {
	case 0:
		return show_status(stat(name, &status), &status);
	case 1:
		return show_status(stat64(name, (struct stat64 *)&status), &status);
	case 2:
		return show_status(lstat(name, &status), &status);
	case 3:
		return show_status(fstatat(AT_FDCWD, name, &status, 0), &status);
	case 4:
		return show_status(syscall(SYS_newfstatat, AT_FDCWD, name, &status, 0), &status);
	case 5:
		return stat(name, (struct stat *)8);
#ifdef SYS_lstat
	case 6:
		return show_status(syscall(SYS_lstat, name, &status), &status);
#endif
	default:
		return extended_status(AT_FDCWD, name, 0);
	}
}

CALL(resize, 5)
{
	off_t size = pick(10) ? any_offset() : -1;

	switch (variant(6)) {
	case 0:
		return ftruncate(*slot, size);
	case 1:
		return ftruncate64(*slot, size);
	case 2:
		return syscall(SYS_ftruncate, *slot, size);
	case 3:
		return truncate(any_name(), size);
	case 4:
		return truncate64(any_name(), size);
	default:
		return syscall(SYS_truncate, any_name(), size);
	}
}

CALL(allocate, 2)
{
	int mode = ONE_OF(0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE);

	switch (variant(3)) {
	case 0:
		return fallocate(*slot, mode, any_offset(), any_size());
	case 1:
		return syscall(SYS_fallocate, *slot, mode, any_offset(), any_size());
	default:
		return posix_fallocate(*slot, any_offset(), any_size());
	}
}

CALL(move, 4)
{
	const char *from = any_name(), *to = any_name();
	int flags = ONE_OF(0, RENAME_EXCHANGE, RENAME_NOREPLACE);

	printf("(%s, %s)", from, to);
	switch (variant(4)) {
	case 0:
		return rename(from, to);
	case 1:
		return renameat(AT_FDCWD, from, AT_FDCWD, to);
	case 2:
		return renameat2(AT_FDCWD, from, AT_FDCWD, to, flags);
	default:
		return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, flags);
	}
}

CALL(remove_name, 2)
{
	const char *name = any_name();

	printf("(%s)", name);
	return variant(2) ? unlink(name) : unlinkat(AT_FDCWD, name, 0);
}

CALL(add_name, 2)
{
	const char *from = any_name(), *to = names[pick(NAMES)];

	printf("(%s, %s)", from, to);
	return link(from, to);
}

CALL(change_mode, 1)
{
	return variant(2) ? fchmod(*slot, ONE_OF(0600, 0640)) : chmod(any_name(), 0660);
}

/* A later write-back must not change the times that were set. */
CALL(set_times, 3)
{
	time_t time = pick(LONG_AGO);
	struct timespec exact[2] = { { time }, { time } };
	struct timeval rough[2] = { { time }, { time } };
	struct stat status;

	switch (variant(5)) {
	case 0:
		show(futimens(*slot, exact));
		break;
	case 1:
		show(futimes(*slot, rough));
		break;
	case 2:
		show(utimensat(AT_FDCWD, any_name(), exact, 0));
		break;
	case 3:
		show(utimes(any_name(), rough));
		break;
	default:
		show(utime(any_name(), &(struct utimbuf){ time, time }));
	}
	return show_status(fstat(*slot, &status), &status);
}
