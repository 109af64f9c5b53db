/* The calls that reach a file by its name. But for the opens, only the write log needs these. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

#include "shim/hooks/hook.h"

int __open_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);

#define MODE_AFTER(flags)                                                \
	({                                                               \
		va_list rest;                                            \
		mode_t mode_ = 0;                                        \
		va_start(rest, flags);                                   \
		if ((flags)&O_CREAT || ((flags)&O_TMPFILE) == O_TMPFILE) \
			mode_ = va_arg(rest, mode_t);                    \
		va_end(rest);                                            \
		mode_;                                                   \
	})

int open(const char *path, int flags, ...)
{
	mode_t mode = MODE_AFTER(flags);

	return OPENING(AT_FDCWD, path, flags, REAL(open)(path, flags, mode));
}

int openat(int directory, const char *path, int flags, ...)
{
	mode_t mode = MODE_AFTER(flags);

	return OPENING(directory, path, flags, REAL(openat)(directory, path, flags, mode));
}

int __open_2(const char *path, int flags)
{
	return OPENING(AT_FDCWD, path, flags, REAL(__open_2)(path, flags));
}

int __openat_2(int directory, const char *path, int flags)
{
	return OPENING(directory, path, flags, REAL(__openat_2)(directory, path, flags));
}

int creat(const char *path, mode_t mode)
{
	return OPENING(AT_FDCWD, path, O_WRONLY | O_TRUNC, REAL(creat)(path, mode));
}

ALIAS(open64, open);
ALIAS(openat64, openat);
ALIAS(__open64_2, __open_2);
ALIAS(__openat64_2, __openat_2);
ALIAS(creat64, creat);

static int flags_of(const char *mode)
{
	return (mode[0] == 'w' ? O_TRUNC : 0) | (strchr(mode, 'x') ? O_CREAT | O_EXCL : 0) |
	       (mode[0] == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR);
}

static FILE *noted_stream(FILE *stream, const char *path, const char *mode)
{
	if (stream)
		persist_note_open(fileno(stream), path, flags_of(mode), true);
	return stream;
}

#define OPENING_STREAM(path, mode, call)                                                 \
	(may_be_logged() ? GATED(open_gate(&gate, AT_FDCWD, path, flags_of(mode)), NULL, \
				 noted_stream(call, path, mode))                         \
			 : (call))

FILE *fopen(const char *path, const char *mode)
{
	FILE *stream = OPENING_STREAM(path, mode, REAL(fopen)(path, mode));

	if (stream)
		elide_note_open(path);
	return stream;
}

FILE *freopen(const char *path, const char *mode, FILE *stream)
{
	int old = is_logged(stream->_fileno) ? stream->_fileno : -1;

	return OPENING_STREAM(path, mode, CLOSING_STREAM(old, REAL(freopen)(path, mode, stream)));
}

ALIAS(fopen64, fopen);
ALIAS(freopen64, freopen);

/* On the machines that the shim supports, each has a twin for a structure of the same layout. */
#define STAT_HOOKS(suffix)                                                                      \
	int __xstat##suffix(int version, const char *path, struct stat##suffix *status);        \
	int __lxstat##suffix(int version, const char *path, struct stat##suffix *status);       \
	int __fxstatat##suffix(int version, int directory, const char *path,                    \
			       struct stat##suffix *status, int flags);                         \
                                                                                                \
	int stat##suffix(const char *path, struct stat##suffix *status)                         \
	{                                                                                       \
		return LOOKING(AT_FDCWD, path, 0, REAL(stat##suffix)(path, status));            \
	}                                                                                       \
	int lstat##suffix(const char *path, struct stat##suffix *status)                        \
	{                                                                                       \
		return LOOKING(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW,                             \
			       REAL(lstat##suffix)(path, status));                              \
	}                                                                                       \
	int fstatat##suffix(int directory, const char *path, struct stat##suffix *status,       \
			    int flags)                                                          \
	{                                                                                       \
		return LOOKING(directory, path, flags,                                          \
			       REAL(fstatat##suffix)(directory, path, status, flags));          \
	}                                                                                       \
	/* Programs built for glibc before 2.33 call these. */                                  \
	int __xstat##suffix(int version UNUSED, const char *path, struct stat##suffix *status)  \
	{                                                                                       \
		return stat##suffix(path, status);                                              \
	}                                                                                       \
	int __lxstat##suffix(int version UNUSED, const char *path, struct stat##suffix *status) \
	{                                                                                       \
		return lstat##suffix(path, status);                                             \
	}                                                                                       \
	int __fxstatat##suffix(int version UNUSED, int directory, const char *path,             \
			       struct stat##suffix *status, int flags)                          \
	{                                                                                       \
		return fstatat##suffix(directory, path, status, flags);                         \
	}

STAT_HOOKS()
STAT_HOOKS(64)

int statx(int directory, const char *path, int flags, unsigned mask, struct statx *status)
{
	return LOOKING(directory, path, flags, REAL(statx)(directory, path, flags, mask, status));
}

int truncate(const char *path, off_t size)
{
	return ON_PATH(AT_FDCWD, path, 0, USE_CHANGE, size, REAL(truncate)(path, size));
}

ALIAS(truncate64, truncate);

int utimensat(int directory, const char *path, const struct timespec times[2], int flags)
{
	return TOUCHING(directory, path, flags, REAL(utimensat)(directory, path, times, flags));
}

int utimes(const char *path, const struct timeval times[2])
{
	return TOUCHING(AT_FDCWD, path, 0, REAL(utimes)(path, times));
}

int lutimes(const char *path, const struct timeval times[2])
{
	return TOUCHING(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, REAL(lutimes)(path, times));
}

int futimesat(int directory, const char *path, const struct timeval times[2])
{
	return TOUCHING(directory, path, path ? 0 : AT_EMPTY_PATH,
			REAL(futimesat)(directory, path, times));
}

int utime(const char *path, const struct utimbuf *times)
{
	return TOUCHING(AT_FDCWD, path, 0, REAL(utime)(path, times));
}

int chmod(const char *path, mode_t mode)
{
	return TOUCHING(AT_FDCWD, path, 0, REAL(chmod)(path, mode));
}

int lchmod(const char *path, mode_t mode)
{
	return TOUCHING(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, REAL(lchmod)(path, mode));
}

int fchmodat(int directory, const char *path, mode_t mode, int flags)
{
	return TOUCHING(directory, path, flags, REAL(fchmodat)(directory, path, mode, flags));
}

int fchownat(int directory, const char *path, uid_t user, gid_t group, int flags)
{
	return TOUCHING(directory, path, flags,
			REAL(fchownat)(directory, path, user, group, flags));
}

int chown(const char *path, uid_t user, gid_t group)
{
	return TOUCHING(AT_FDCWD, path, 0, REAL(chown)(path, user, group));
}

int lchown(const char *path, uid_t user, gid_t group)
{
	return TOUCHING(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, REAL(lchown)(path, user, group));
}

int unlink(const char *path)
{
	return UNLINKING(AT_FDCWD, path, REAL(unlink)(path));
}

int unlinkat(int directory, const char *path, int flags)
{
	return UNLINKING(directory, path, REAL(unlinkat)(directory, path, flags));
}

int remove(const char *path)
{
	return UNLINKING(AT_FDCWD, path, REAL(remove)(path));
}

#define RENAMING(from_directory, to_directory, flags, call)                                        \
	(may_be_logged()                                                                           \
		 ? (int)libc_result(persist_rename(from_directory, from, to_directory, to, flags)) \
		 : (call))

int renameat2(int from_directory, const char *from, int to_directory, const char *to,
	      unsigned flags)
{
	return RENAMING(from_directory, to_directory, flags,
			REAL(renameat2)(from_directory, from, to_directory, to, flags));
}

int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
	return RENAMING(from_directory, to_directory, 0,
			REAL(renameat)(from_directory, from, to_directory, to));
}

int rename(const char *from, const char *to)
{
	return RENAMING(AT_FDCWD, AT_FDCWD, 0, REAL(rename)(from, to));
}
