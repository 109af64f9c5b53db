/* Closing, copying and controlling descriptors. To the program, the shim's own are not open. */
#include "shim/process/descriptors.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/sockios.h>
#include <linux/userfaultfd.h>
#include <linux/vfio.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "shim/hooks/barriers.h"
#include "shim/hooks/serve.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/epoll.h"

INLINED long serve_close(enum front front, int fd)
{
	bool was_in_arena = file_peek(fd, FILE_ACCELERATED | FILE_EPOLL);
	long result, error = 0;

	if (file_peek(fd, FILE_OWN))
		return -EBADF;
	if (file_peek(fd, ~0u)) {
		cancellation_point(front);
		if (is_logged(fd))
			error = persist_before_close(fd);
		fd_before_close(fd);
		/* Before the close, since another thread may be given the number at once. */
		fd_forget(fd);
	}
	result = PASS_ON(front, close, fd);
	note_kernel_activity();
	if (was_in_arena)
		process_after_close();
	return error ?: result;
}

EXPORT int close(int fd)
{
	return (int)libc_result(serve_close(FRONT_LIBC, fd));
}

long serve_close_range(unsigned first, unsigned last, int flags)
{
	long result = flags & CLOSE_RANGE_UNSHARE ? DURING(process_before_unsharing_descriptors(),
							   fd_close_range(first, last, flags))
						  : fd_close_range(first, last, flags);

	process_after_close();
	return result;
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
	return (int)libc_result(serve_close_range(first, last, flags));
}

EXPORT void closefrom(int first)
{
	serve_close_range((unsigned)max_of(first, 0), ~0u, 0);
}

INLINED long serve_dup(int fd)
{
	return file_peek(fd, ~0u) ? fd_copy(SYS_dup, fd, 0, 0) : USE_KERNEL;
}

EXPORT int dup(int fd)
{
	return SERVED_OR(serve_dup(fd), REAL(dup)(fd));
}

INLINED long serve_dup2(int fd, int target)
{
	return file_peek(fd, ~0u) || file_peek(target, ~0u) ? fd_copy_to(fd, target, 0)
							    : USE_KERNEL;
}

EXPORT int dup2(int fd, int target)
{
	return SERVED_OR(serve_dup2(fd, target), REAL(dup2)(fd, target));
}

INLINED long serve_dup3(int fd, int target, int flags)
{
	if ((!file_peek(fd, ~0u) && !file_peek(target, ~0u)) || fd == target || flags & ~O_CLOEXEC)
		return USE_KERNEL;
	return fd_copy_to(fd, target, flags);
}

EXPORT int dup3(int fd, int target, int flags)
{
	return SERVED_OR(serve_dup3(fd, target, flags), REAL(dup3)(fd, target, flags));
}

/*
 * Runs the system call @number, an fcntl() or ioctl() that sets O_NONBLOCK, and records that flag
 * where every process that holds the socket can read it with no system call.
 */
static long set_mode(struct sock *sock, long number, int fd, long command, long argument)
{
	long result;

	if (sock_kind(sock) == FILE_CONNECTION && sock_has_left(sock))
		return USE_KERNEL;
	result = sys(number, fd, command, argument);
	/* ioctl()'s pointer may be read now that the kernel has accepted it. */
	if (!result)
		sock_set_nonblocking(sock, number == SYS_ioctl ? *(const int *)argument
							       : argument & O_NONBLOCK);
	/* A hand-back may have replaced the socket meanwhile. The new one needs the flag too. */
	if (!result && sock_kind(sock) == FILE_CONNECTION && sock_has_left(sock))
		return USE_KERNEL;
	return result;
}

/* The same for a tracked connection. */
static long set_tracked_mode(long number, int fd, long command, long argument)
{
	long result = sys(number, fd, command, argument);

	if (result)
		return result;
	tracked_set_nonblocking(fd, number == SYS_ioctl ? *(const int *)argument
							: argument & O_NONBLOCK);
	/* Another thread may have just moved the connection to the fast path. */
	result = WITH_SOCKET(sock, fd, FILE_CONNECTION,
			     set_mode(sock, number, fd, command, argument));
	return result == USE_KERNEL && !file_peek(fd, FILE_CONNECTION) ? 0 : result;
}

static long set_any_mode(long number, int fd, long command, long argument)
{
	return ON_EITHER_SIDE(
		fd,
		WITH_SOCKET(sock, fd, FILE_SOCKET, set_mode(sock, number, fd, command, argument)),
		file_peek(fd, FILE_TRACKED) ? set_tracked_mode(number, fd, command, argument)
					    : USE_KERNEL);
}

static long fcntl_on_logged(enum front front, int fd, int command, long argument)
{
	struct file_barrier barrier;
	long result;

	/* Whoever gets the lock next expects to see what was written under it. */
	if (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
	    command == F_OFD_SETLKW)
		return look_at_fd(fd);
	if (command != F_SETFL)
		return USE_KERNEL;
	result = file_barrier_begin(&barrier, fd, USE_CHANGE, KEEPS_ALL);
	if (result)
		return result;
	result = PASS_ON(front, fcntl, fd, command, argument);
	persist_note_flags(fd);
	return end_change(&barrier, result);
}

INLINED long serve_fcntl(enum front front, int fd, int command, long argument)
{
	long result = USE_KERNEL;

	if (file_peek(fd, FILE_OWN))
		return -EBADF;
	if (file_peek(fd, ~0u) && (command == F_DUPFD || command == F_DUPFD_CLOEXEC))
		return fd_copy(SYS_fcntl, fd, command, argument);
	/* Only the kernel sends SIGIO and SIGURG. An owner gets the latter even without O_ASYNC. */
	if ((command == F_SETFL && argument & O_ASYNC) || command == F_SETOWN ||
	    command == F_SETOWN_EX)
		fd_escape(fd, REASON_async_io);
	if (command == F_SETFL)
		result = set_any_mode(SYS_fcntl, fd, command, argument);
	if (result == USE_KERNEL && is_logged(fd))
		return fcntl_on_logged(front, fd, command, argument);
	return result;
}

EXPORT int fcntl(int fd, int command, ...)
{
	va_list arguments;
	long argument;

	va_start(arguments, command);
	argument = va_arg(arguments, long);
	va_end(arguments);
	return SERVED_OR(serve_fcntl(FRONT_LIBC, fd, command, argument),
			 REAL(fcntl)(fd, command, argument));
}

ALIAS(fcntl64, fcntl);

INLINED long serve_ioctl(enum front front, int fd, unsigned long request, int *argument)
{
	/* The kernel takes only the low 32 bits, and some callers extend the sign. */
	unsigned command = (unsigned)request;
	struct file_barrier barrier;
	long result = USE_KERNEL;

	if (file_peek(fd, FILE_OWN))
		return -EBADF;
	if (command == USERFAULTFD_IOC_NEW || command == UFFDIO_REGISTER)
		process_handles_faults();
	if (command == VFIO_IOMMU_MAP_DMA)
		process_pins_memory();
	if ((command == FIOASYNC || command == FIOSETOWN || command == SIOCSPGRP) &&
	    file_peek(fd, FILE_SOCKET | FILE_TRACKED) &&
	    probe_can_read(argument, sizeof(*argument)) && *argument)
		fd_escape(fd, REASON_async_io);
	if (command == FIONREAD && file_peek(fd, FILE_TRACKED))
		result = tracked_count_unread(fd, argument);
	if (result != USE_KERNEL)
		return result;
	if (command == FIONBIO)
		result = set_any_mode(SYS_ioctl, fd, command, (long)argument);
	if (command == FIONREAD || command == SIOCOUTQ || command == SIOCOUTQNSD ||
	    command == SIOCATMARK)
		result = WITH_SOCKET(sock, fd, FILE_CONNECTION,
				     sock_count_bytes(sock, command, argument));
	if (result != USE_KERNEL)
		return result;
	if (command != FICLONE && command != FICLONERANGE)
		return look_at_fd(fd);
	/* These two take their bytes from a second file, which may be logged as well. */
	persist_show_all();
	return begin_fd_change(&barrier, fd, KEEPS_ALL)
		       ?: end_change(&barrier, PASS_ON(front, ioctl, fd, request, argument));
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	int *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, int *);
	va_end(arguments);
	return SERVED_OR(serve_ioctl(FRONT_LIBC, fd, request, argument),
			 REAL(ioctl)(fd, request, argument));
}
