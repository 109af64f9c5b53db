#include "shim/socket/transfer.h"

#include <poll.h>
#include <sys/single_threaded.h>

#include "shim/socket/sock.h"
#include "shim/socket/wait/wait.h"

/*
 * Moves one range with a blocking system call. A seccomp filter has disabled the shim, and may
 * allow no call but the one that the program made.
 */
static long move_blocking(int fd, uint8_t *range, size_t length, int flags, bool sending)
{
	long moved =
		sys(sending ? SYS_sendto : SYS_recvfrom, fd, range, length, flags & ~MSG_DONTWAIT);

	if (moved == -ENOSYS && range)
		moved = sys(sending ? SYS_write : SYS_read, fd, range, length);
	/* The socket's time-out has run out. */
	return moved == -EAGAIN ? 0 : moved;
}

/*
 * Waits for the kernel's socket and moves one contiguous range. Returns a count or a negative
 * errno.
 */
static long move_range(struct transfer *transfer, struct sock *sock, int fd, int flags,
		       bool sending, uint64_t deadline)
{
	const short events = sending ? POLLOUT : POLLIN;
	size_t length = transfer->left;
	uint8_t *range =
		flags & MSG_TRUNC || transfer->move ? NULL : transfer_next(transfer, &length);
	long moved = -EAGAIN;

	while (moved == -EAGAIN) {
		int socket = sock_kernel_fd(sock, fd);
		int ready = socket < 0 ? -EBADF : wait_for_fd(socket, events, deadline);

		if (socket >= 0 && call_is_recalled(ready))
			moved = transfer->move
					? file_transfer_in_kernel(transfer, socket, flags, sending)
					: move_blocking(socket, range, length, flags, sending);
		else if (ready <= 0)
			return ready == -EINTR ? call_interruption(deadline != NEVER)
					       : ready ?: -EAGAIN;
		/* After some bytes, an error is left for the next call to report. */
		else if (transfer->done && (ready & (events | POLLERR)) != events)
			return 0;
		/* The descriptor may have been closed during the wait. */
		else if (sock_kernel_fd(sock, fd) == socket)
			moved = transfer->move
					? file_transfer_in_kernel(transfer, socket, flags, sending)
					: sys(sending ? SYS_sendto : SYS_recvfrom, socket, range,
					      length, flags);
	}
	transfer->skip -= range ? length - (size_t)max_of(moved, 0) : 0;
	transfer_count(transfer, (size_t)max_of(moved, 0));
	return moved;
}

/*
 * Keeps a copy of @fd before a wait. The table no longer has @fd, so the shim would not notice if
 * another thread closed it.
 */
static void guard_against_close(struct sock *sock, int fd)
{
	if (__libc_single_threaded || load_relaxed(&shim_is_disabled))
		return;
	process_lock();
	if (own_has_room() && sock_is_at_fd(sock, fd))
		sock_keep(sock, fd);
	process_unlock();
}

ssize_t transfer_finish_in_kernel(struct transfer *transfer, struct sock *sock, int fd,
				  size_t wanted, int flags, bool sending, uint64_t deadline)
{
	int own_flags = (flags & ~MSG_WAITALL) | MSG_DONTWAIT | MSG_NOSIGNAL;
	long moved = -EBADF;

	if (!transfer->done && sock_is_at_fd(sock, fd) &&
	    !(transfer->move && file_transfer_fd_was_closed(transfer)))
		return USE_KERNEL;
	if (sock_may_block(sock, flags)) {
		guard_against_close(sock, fd);
	} else {
		wanted = 1;
		deadline = 0;
	}
	while (transfer->done < wanted && transfer->left) {
		moved = move_range(transfer, sock, fd, own_flags, sending, deadline);
		/* A second peek would see the same bytes again. */
		if (moved <= 0 || flags & MSG_PEEK)
			break;
	}
	/* For sendfile() and splice() the kernel has raised SIGPIPE itself. */
	if (moved == -EPIPE && sending && !transfer->done && !(flags & MSG_NOSIGNAL) &&
	    !transfer->move)
		signals_raise_pipe();
	return transfer_result(transfer, moved);
}

bool sockets_take_nowait(void)
{
	static _Atomic enum {
		UNKNOWN,
		TAKEN,
		REFUSED
	} answer;
	struct iovec byte = { &(char){ 0 }, 1 };
	long probe;

	if (load_relaxed(&answer) == UNKNOWN &&
	    (probe = sys(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) >= 0) {
		store_relaxed(&answer,
			      sys(SYS_preadv2, probe, &byte, 1, -1, 0, RWF_NOWAIT) == -EOPNOTSUPP
				      ? REFUSED
				      : TAKEN);
		sys(SYS_close, probe);
	}
	return load_relaxed(&answer) != REFUSED;
}
