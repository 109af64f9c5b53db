/* syscall() on files, which passes the same gates as the named functions. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <unistd.h>

#include "shim/hooks/raw.h"

static long raw_open(long number, const long *a, int directory, const char *path, int flags)
{
	return OPENING(directory, path, flags, (int)unhooked(number, a));
}

static long raw_write(const struct iovec *iov, int count, long number, const long *a)
{
	ON_LOGGED_WRITE(I(0), iov, count, (number == SYS_pwritev || a[2] >= 0) && a[3] >= 0, a[3],
			0)
	return unhooked(number, a);
}

/* Unlike the named functions, syscall() is no cancellation point. */
static long write_or_sync(long number, const long *a)
{
	long result;
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	if (number == SYS_pwrite64)
		result = raw_write(IOV(P(1), N(2)), 1, number, a);
	else if (number == SYS_pwritev)
		result = raw_write(P(1), I(2), number, a);
	else
		result = libc_result(persist_sync(I(0), number));
	pthread_setcancelstate(state, NULL);
	return result;
}

/* The calls that newer architectures lack. */
static long older_call(long number, const long *a)
{
	switch (number) {
#ifdef SYS_open
	case SYS_open:
		return raw_open(number, a, AT_FDCWD, P(0), I(1));
	case SYS_creat:
		return raw_open(number, a, AT_FDCWD, P(0), O_WRONLY | O_TRUNC);
	case SYS_stat:
	case SYS_lstat:
		return LOOKING(AT_FDCWD, P(0), 0, unhooked(number, a));
	case SYS_utime:
	case SYS_utimes:
	case SYS_chmod:
	case SYS_chown:
	case SYS_lchown:
		return TOUCHING(AT_FDCWD, P(0), 0, unhooked(number, a));
	case SYS_futimesat:
		return TOUCHING(I(0), P(1), a[1] ? 0 : AT_EMPTY_PATH, unhooked(number, a));
	case SYS_unlink:
		return UNLINKING(AT_FDCWD, P(0), unhooked(number, a));
	case SYS_rename:
		return libc_result(persist_rename(AT_FDCWD, P(0), AT_FDCWD, P(1), 0));
#endif
	default:
		return unhooked(number, a);
	}
}

static long call_on_path(long number, const long *a)
{
	const struct open_how *how = P(2);

	switch (number) {
	case SYS_openat:
		return raw_open(number, a, I(0), P(1), I(2));
	case SYS_openat2:
		return raw_open(number, a, I(0), P(1), how ? (int)how->flags : 0);
	case SYS_newfstatat:
		return LOOKING(I(0), P(1), I(3), unhooked(number, a));
	case SYS_statx:
		return LOOKING(I(0), P(1), I(2), unhooked(number, a));
	case SYS_truncate:
		return ON_PATH(AT_FDCWD, P(0), 0, USE_CHANGE, a[1], unhooked(number, a));
	case SYS_utimensat:
		return TOUCHING(I(0), P(1), a[1] ? I(3) : AT_EMPTY_PATH, unhooked(number, a));
	case SYS_fchmodat:
		return TOUCHING(I(0), P(1), 0, unhooked(number, a));
	case SYS_fchownat:
		return TOUCHING(I(0), P(1), I(4), unhooked(number, a));
	case SYS_unlinkat:
		return UNLINKING(I(0), P(1), unhooked(number, a));
	case SYS_renameat:
	case SYS_renameat2:
		return libc_result(
			persist_rename(I(0), P(1), I(2), P(3), number == SYS_renameat ? 0 : U(4)));
	default:
		return older_call(number, a);
	}
}

long raw_file_call(long number, const long *a)
{
	switch (number) {
	case SYS_fsync:
	case SYS_fdatasync:
	case SYS_pwrite64:
	case SYS_pwritev:
		return is_logged(I(0)) ? write_or_sync(number, a) : unhooked(number, a);
	case SYS_pread64:
	case SYS_preadv:
	case SYS_lseek:
	case SYS_fstat:
	case SYS_flock:
	case SYS_sync_file_range:
		LOOK_AT(I(0))
		return unhooked(number, a);
	case SYS_ftruncate:
		return ON_FD(I(0), USE_CHANGE, a[1], unhooked(number, a));
	case SYS_fallocate:
	case SYS_fchmod:
	case SYS_fchown:
		return CHANGING(I(0), unhooked(number, a));
	case SYS_copy_file_range:
		LOOK_AT(I(0))
		return CHANGING(I(2), unhooked(number, a));
	case SYS_syncfs:
		persist_show_all();
		return unhooked(number, a);
	case SYS_io_setup:
	case SYS_exit_group:
		persist_withdraw();
		return unhooked(number, a);
	default:
		return call_on_path(number, a);
	}
}
