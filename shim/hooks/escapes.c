/* Library calls that go on to use a socket where no hook would see it. */
#include <aio.h>
#include <execinfo.h>
#include <stdarg.h>
#include <stdio.h>

#include "shim/hooks/barriers.h"
#include "shim/process/process.h"

int __dprintf_chk(int fd, int level, const char *format, ...);
int __vdprintf_chk(int fd, int level, const char *format, va_list arguments);
int io_uring_queue_init(unsigned entries, void *ring, unsigned flags);
int io_uring_queue_init_params(unsigned entries, void *ring, void *parameters);
int io_uring_setup(unsigned entries, void *parameters);

EXPORT FILE *fdopen(int fd, const char *mode)
{
	return fd_escape_or_fail(fd, REASON_stdio) ? REAL(fdopen)(fd, mode) : NULL;
}

/* A listener or an unopened socket that was given to stdio is still in the table. */
EXPORT int fclose(FILE *stream)
{
	int saved = errno, fd = stream && load_relaxed(&table_end) ? fileno(stream) : -1;

	errno = saved;
	return CLOSING_STREAM(fd, REAL(fclose)(stream));
}

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
	return fd_escape_or_fail(fd, REASON_stdio) ? REAL(vdprintf)(fd, format, arguments) : -1;
}

EXPORT int __vdprintf_chk(int fd, int level, const char *format, va_list arguments)
{
	return fd_escape_or_fail(fd, REASON_stdio)
		       ? REAL(__vdprintf_chk)(fd, level, format, arguments)
		       : -1;
}

EXPORT int dprintf(int fd, const char *format, ...)
{
	va_list arguments;
	int result;

	va_start(arguments, format);
	result = vdprintf(fd, format, arguments);
	va_end(arguments);
	return result;
}

EXPORT int __dprintf_chk(int fd, int level, const char *format, ...)
{
	va_list arguments;
	int result;

	va_start(arguments, format);
	result = __vdprintf_chk(fd, level, format, arguments);
	va_end(arguments);
	return result;
}

EXPORT void backtrace_symbols_fd(void *const *addresses, int count, int fd)
{
	fd_escape(fd, REASON_stdio);
	REAL(backtrace_symbols_fd)(addresses, count, fd);
}

#define AIO_HOOK(name, type)                                     \
	EXPORT int name(struct type *request)                    \
	{                                                        \
		fd_escape(request->aio_fildes, REASON_async_io); \
		return REAL(name)(request);                      \
	}

AIO_HOOK(aio_read, aiocb)
AIO_HOOK(aio_write, aiocb)
AIO_HOOK(aio_read64, aiocb64)
AIO_HOOK(aio_write64, aiocb64)

EXPORT int aio_fsync(int kind, struct aiocb *request)
{
	persist_escape(request->aio_fildes);
	return REAL(aio_fsync)(kind, request);
}

EXPORT int aio_fsync64(int kind, struct aiocb64 *request)
{
	return aio_fsync(kind, (struct aiocb *)request);
}

#define LISTIO_HOOK(name, type)                                                                 \
	EXPORT int name(int mode, struct type *const requests[], int count,                     \
			struct sigevent *event)                                                 \
	{                                                                                       \
		for (int i = 0; i < count; i++)                                                 \
			fd_escape(requests[i] ? requests[i]->aio_fildes : -1, REASON_async_io); \
		return REAL(name)(mode, requests, count, event);                                \
	}

LISTIO_HOOK(lio_listio, aiocb)
LISTIO_HOOK(lio_listio64, aiocb64)

/* liburing makes its system calls inline. */
#define RING_HOOK(name, parameters, arguments)                \
	EXPORT int name parameters                            \
	{                                                     \
		typeof(name) *real = real_if_any(#name);      \
		int result = real ? real arguments : -ENOSYS; \
		if (result >= 0)                              \
			process_goes_asynchronous();          \
		return result;                                \
	}

RING_HOOK(io_uring_queue_init, (unsigned entries, void *ring, unsigned flags),
	  (entries, ring, flags))
RING_HOOK(io_uring_queue_init_params, (unsigned entries, void *ring, void *parameters),
	  (entries, ring, parameters))
RING_HOOK(io_uring_setup, (unsigned entries, void *parameters), (entries, parameters))
