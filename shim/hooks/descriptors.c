/* Closing, copying and controlling descriptors. */
#include "shim/process/descriptors.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/sockios.h>
#include <linux/userfaultfd.h>
#include <linux/vfio.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "shim/hooks/hook.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/epoll.h"

int close(int fd)
{
	int result, error = 0;

	if (file_peek(fd, FILE_OWN))
		return (int)libc_result(-EBADF);
	if (file_peek(fd, ~0u)) {
		pthread_testcancel();
		if (is_logged(fd))
			error = persist_before_close(fd);
		fd_before_close(fd);
		/* First, since another thread may be given the number the moment it is free. */
		fd_forget(fd);
	}
	result = REAL(close)(fd);
	note_kernel_activity();
	return error ? (int)libc_result(error) : result;
}

int close_range(unsigned first, unsigned last, int flags)
{
	long result;

	/* The digest's thread would be left with the old descriptors, and keep them open. */
	if (flags & CLOSE_RANGE_UNSHARE)
		persist_pause();
	result = fd_close_range(first, last, flags);
	if (flags & CLOSE_RANGE_UNSHARE)
		persist_resume();
	return (int)libc_result(result);
}

void closefrom(int first)
{
	fd_close_range((unsigned)max_of(first, 0), ~0u, 0);
}

int dup(int fd)
{
	return file_peek(fd, ~0u) ? (int)libc_result(fd_copy(SYS_dup, fd, 0, 0)) : REAL(dup)(fd);
}

int dup2(int fd, int target)
{
	if (!file_peek(fd, ~0u) && !file_peek(target, ~0u))
		return REAL(dup2)(fd, target);
	return (int)libc_result(fd_copy_to(fd, target, 0));
}

int dup3(int fd, int target, int flags)
{
	if ((!file_peek(fd, ~0u) && !file_peek(target, ~0u)) || fd == target || flags & ~O_CLOEXEC)
		return REAL(dup3)(fd, target, flags);
	return (int)libc_result(fd_copy_to(fd, target, flags));
}

/* Runs fcntl() or ioctl(), and keeps O_NONBLOCK where every holder sees it without asking. */
static long set_mode(struct sock *sock, long number, int fd, long command, long argument)
{
	long result;

	if (sock_kind(sock) == FILE_CONNECTION && sock_has_left(sock))
		return USE_KERNEL;
	result = sys(number, fd, command, argument);
	/* Only now is ioctl()'s pointer known to be good. */
	if (!result)
		sock_set_nonblocking(sock, number == SYS_ioctl ? *(const int *)argument
							       : argument & O_NONBLOCK);
	/* Another thread or process may have put a new socket in place meanwhile. */
	if (!result && sock_kind(sock) == FILE_CONNECTION && sock_has_left(sock))
		return USE_KERNEL;
	return result;
}

static int noting_flags(int fd, int result)
{
	persist_note_flags(fd);
	return result;
}

static int fcntl_on_logged(int fd, int command, long argument)
{
	if (command == F_SETFL)
		return CHANGING(fd, noting_flags(fd, REAL(fcntl)(fd, command, argument)));
	/* Whoever gets the lock next expects to see what was written under it. */
	if (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
	    command == F_OFD_SETLKW)
		LOOK_AT(fd)
	return REAL(fcntl)(fd, command, argument);
}

int fcntl(int fd, int command, ...)
{
	va_list arguments;
	long argument;

	va_start(arguments, command);
	argument = va_arg(arguments, long);
	va_end(arguments);
	if (file_peek(fd, FILE_OWN))
		return (int)libc_result(-EBADF);
	if (file_peek(fd, ~0u) && (command == F_DUPFD || command == F_DUPFD_CLOEXEC))
		return (int)libc_result(fd_copy(SYS_fcntl, fd, command, argument));
	/* An owner is sent SIGURG even without O_ASYNC. */
	if ((command == F_SETFL && argument & O_ASYNC) || command == F_SETOWN ||
	    command == F_SETOWN_EX)
		fd_escape(fd, REASON_async_io);
	ON_SOCKET(fd, command == F_SETFL ? FILE_SOCKET : 0,
		  set_mode(sock, SYS_fcntl, fd, command, argument))
	return is_logged(fd) ? fcntl_on_logged(fd, command, argument)
			     : REAL(fcntl)(fd, command, argument);
}

ALIAS(fcntl64, fcntl);

int ioctl(int fd, unsigned long request, ...)
{
	/* The kernel takes only the low half, and some callers extend the sign. */
	unsigned command = (unsigned)request;
	bool counts = command == FIONREAD || command == SIOCOUTQ || command == SIOCOUTQNSD ||
		      command == SIOCATMARK;
	va_list arguments;
	int *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, int *);
	va_end(arguments);
	if (file_peek(fd, FILE_OWN))
		return (int)libc_result(-EBADF);
	if (command == USERFAULTFD_IOC_NEW || command == UFFDIO_REGISTER ||
	    command == VFIO_IOMMU_MAP_DMA)
		elide_forbid(command == VFIO_IOMMU_MAP_DMA ? REFUSED_pinned : REFUSED_confined);
	if ((command == FIOASYNC || command == FIOSETOWN || command == SIOCSPGRP) &&
	    file_peek(fd, FILE_SOCKET) && probe_can_read(argument, sizeof(*argument)) && *argument)
		fd_escape(fd, REASON_async_io);
	ON_SOCKET(fd, command == FIONBIO ? FILE_SOCKET : 0,
		  set_mode(sock, SYS_ioctl, fd, command, (long)argument))
	ON_SOCKET(fd, counts ? FILE_CONNECTION : 0, sock_count_bytes(sock, command, argument))
	/* These name a second file, whose bytes they take. */
	if (command == FICLONE || command == FICLONERANGE) {
		persist_show_all();
		return CHANGING(fd, REAL(ioctl)(fd, request, argument));
	}
	LOOK_AT(fd)
	return REAL(ioctl)(fd, request, argument);
}
