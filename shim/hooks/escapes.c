/* Calls after which libc or the kernel uses a descriptor where no hook sees it. */
#include <aio.h>
#include <execinfo.h>
#include <stdarg.h>
#include <stdio.h>

#include "shim/hooks/barriers.h"
#include "shim/hooks/serve.h"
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

/* libc closes the descriptor past the hooks, and it may still be in the table, as a listener is. */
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

/* libc's threads do POSIX asynchronous I/O past the hooks. */

EXPORT int aio_read(struct aiocb *request)
{
	fd_escape(request->aio_fildes, REASON_async_io);
	return REAL(aio_read)(request);
}

EXPORT int aio_write(struct aiocb *request)
{
	fd_escape(request->aio_fildes, REASON_async_io);
	return REAL(aio_write)(request);
}

EXPORT int aio_fsync(int kind, struct aiocb *request)
{
	persist_escape(request->aio_fildes);
	return REAL(aio_fsync)(kind, request);
}

EXPORT int lio_listio(int mode, struct aiocb *const requests[], int count, struct sigevent *event)
{
	for (int i = 0; i < count; i++)
		fd_escape(requests[i] ? requests[i]->aio_fildes : -1, REASON_async_io);
	return REAL(lio_listio)(mode, requests, count, event);
}

_Static_assert(sizeof(struct aiocb64) == sizeof(struct aiocb), "the two differ only in name");

EXPORT int aio_read64(struct aiocb64 *request)
{
	return aio_read((struct aiocb *)request);
}

EXPORT int aio_write64(struct aiocb64 *request)
{
	return aio_write((struct aiocb *)request);
}

EXPORT int aio_fsync64(int kind, struct aiocb64 *request)
{
	return aio_fsync(kind, (struct aiocb *)request);
}

EXPORT int lio_listio64(int mode, struct aiocb64 *const requests[], int count,
			struct sigevent *event)
{
	return lio_listio(mode, (struct aiocb *const *)requests, count, event);
}

/* libc has no function for this call. */
long serve_io_setup(void)
{
	process_before_kernel_aio();
	return USE_KERNEL;
}

/* Takes the result of a call that sets up an io_uring, and returns it. */
static int after_ring_setup(int result)
{
	if (result >= 0)
		process_goes_asynchronous();
	return result;
}

long serve_io_uring_setup(unsigned entries, void *parameters)
{
	return after_ring_setup((int)unchecked_sys(SYS_io_uring_setup, entries, parameters));
}

/* liburing makes that system call inline, so its functions need hooks. They return -errno too. */

EXPORT int io_uring_setup(unsigned entries, void *parameters)
{
	typeof(io_uring_setup) *real = real_if_any("io_uring_setup");

	return real ? after_ring_setup(real(entries, parameters)) : -ENOSYS;
}

EXPORT int io_uring_queue_init(unsigned entries, void *ring, unsigned flags)
{
	typeof(io_uring_queue_init) *real = real_if_any("io_uring_queue_init");

	return real ? after_ring_setup(real(entries, ring, flags)) : -ENOSYS;
}

EXPORT int io_uring_queue_init_params(unsigned entries, void *ring, void *parameters)
{
	typeof(io_uring_queue_init_params) *real = real_if_any("io_uring_queue_init_params");

	return real ? after_ring_setup(real(entries, ring, parameters)) : -ENOSYS;
}
