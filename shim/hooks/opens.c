/* The calls that open a file by its name. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "shim/hooks/barriers.h"
#include "shim/hooks/serve.h"
#include "shim/process/descriptors.h"
#include "shim/runtime/probe.h"

int __open_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);

/* Begins the barrier for an open with @flags. Returns 0 or a negative errno. */
static int begin_open(struct file_barrier *barrier, int directory, const char *path, int flags)
{
	bool truncates = flags & O_TRUNC && !(flags & (O_PATH | O_DIRECTORY)) &&
			 (flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL);

	return file_barrier_begin_path(barrier, directory, path,
				       flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0,
				       truncates ? USE_CHANGE : USE_LOOK, 0);
}

/* Takes the result of the open, tells the write log of a new descriptor, and returns it. */
static long end_open(struct file_barrier *barrier, const char *path, int flags, long fd)
{
	if (fd >= 0)
		persist_note_open((int)fd, path, flags, false);
	file_barrier_end(barrier);
	return fd;
}

/* A socket that has been closed past the hooks is still in the table when its number is reused. */
static int forgetting_socket(int fd)
{
	if (unlikely(file_peek(fd, FILE_SOCKET | FILE_TRACKED)))
		fd_forget(fd);
	return fd;
}

/* Evaluates @call, which opens @path. Both yield a descriptor or a negative errno. */
#define OPENING(directory, path, flags, call)                                             \
	({                                                                                \
		struct file_barrier barrier_;                                             \
		long fd_ = paths_may_be_logged()                                          \
				   ? begin_open(&barrier_, directory, path, flags)        \
					     ?: end_open(&barrier_, path, flags,          \
							 forgetting_socket(NEW_FD(call))) \
				   : forgetting_socket(NEW_FD(call));                     \
		if (fd_ >= 0)                                                             \
			elide_note_open(path);                                            \
		fd_;                                                                      \
	})

/* Whether open() has been given its optional argument. */
static bool has_mode(int flags)
{
	return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
}

long serve_open(enum front front, const char *path, int flags, mode_t mode)
{
	return OPENING(AT_FDCWD, path, flags, PASS_ON_OLD(front, open, path, flags, mode));
}

EXPORT int open(const char *path, int flags, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = has_mode(flags) ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	return (int)libc_result(serve_open(FRONT_LIBC, path, flags, mode));
}

long serve_openat(enum front front, int directory, const char *path, int flags, mode_t mode)
{
	return OPENING(directory, path, flags,
		       PASS_ON(front, openat, directory, path, flags, mode));
}

EXPORT int openat(int directory, const char *path, int flags, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = has_mode(flags) ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	return (int)libc_result(serve_openat(FRONT_LIBC, directory, path, flags, mode));
}

/* libc has no function for this call. */
long serve_openat2(int directory, const char *path, const struct open_how *how, size_t size)
{
	/* Only the write log needs the flags, and the probe may cost a system call. */
	int flags = paths_may_be_logged() && probe_can_read(how, sizeof(how->flags))
			    ? (int)how->flags
			    : 0;

	return OPENING(directory, path, flags,
		       unchecked_sys(SYS_openat2, directory, path, how, size));
}

long serve_creat(enum front front, const char *path, mode_t mode)
{
	return OPENING(AT_FDCWD, path, O_WRONLY | O_TRUNC, PASS_ON_OLD(front, creat, path, mode));
}

EXPORT int creat(const char *path, mode_t mode)
{
	return (int)libc_result(serve_creat(FRONT_LIBC, path, mode));
}

/* Programs built with _FORTIFY_SOURCE call these two, which abort if @flags needs a mode. */

EXPORT int __open_2(const char *path, int flags)
{
	return (int)libc_result(
		OPENING(AT_FDCWD, path, flags, from_libc(REAL(__open_2)(path, flags))));
}

EXPORT int __openat_2(int directory, const char *path, int flags)
{
	return (int)libc_result(OPENING(directory, path, flags,
					from_libc(REAL(__openat_2)(directory, path, flags))));
}

ALIAS(open64, open);
ALIAS(openat64, openat);
ALIAS(__open64_2, __open_2);
ALIAS(__openat64_2, __openat_2);
ALIAS(creat64, creat);

/* stdio opens its files where no hook sees it. */

/* Those of open()'s flags for fopen()'s @mode that matter to the write log. */
static int flags_of(const char *mode)
{
	return (mode[0] == 'w' ? O_TRUNC : 0) | (strchr(mode, 'x') ? O_CREAT | O_EXCL : 0) |
	       (mode[0] == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR);
}

/* On true, end_stream_open() must follow. Otherwise errno is set. */
static bool begin_stream_open(struct file_barrier *barrier, const char *path, const char *mode)
{
	barrier->wal_file = NULL;
	return !paths_may_be_logged() ||
	       !libc_result(begin_open(barrier, AT_FDCWD, path, flags_of(mode)));
}

static FILE *end_stream_open(struct file_barrier *barrier, const char *path, const char *mode,
			     FILE *stream)
{
	if (stream && paths_may_be_logged())
		persist_note_open(fileno(stream), path, flags_of(mode), true);
	file_barrier_end(barrier);
	/* With no path, freopen() opens the stream's own file again. */
	if (stream && path)
		elide_note_open(path);
	return stream;
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
	struct file_barrier barrier;

	if (!begin_stream_open(&barrier, path, mode))
		return NULL;
	return end_stream_open(&barrier, path, mode, REAL(fopen)(path, mode));
}

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
	int old = is_logged(stream->_fileno) ? stream->_fileno : -1;
	struct file_barrier barrier;

	if (!begin_stream_open(&barrier, path, mode))
		return NULL;
	return end_stream_open(&barrier, path, mode,
			       CLOSING_STREAM(old, REAL(freopen)(path, mode, stream)));
}

ALIAS(fopen64, fopen);
ALIAS(freopen64, freopen);
