#include "shim/socket/transfer.h"

#include <poll.h>

#include "shim/socket/sock.h"
#include "shim/wait/wait.h"

/* A seccomp filter has come, and may allow no wait. So the program's own call has to block. */
static long move_blocking(int fd, uint8_t *run, size_t length, int flags, bool sending)
{
	long moved =
		sys(sending ? SYS_sendto : SYS_recvfrom, fd, run, length, flags & ~MSG_DONTWAIT);

	if (moved == -ENOSYS && run)
		moved = sys(sending ? SYS_write : SYS_read, fd, run, length);
	/* The socket's time-out has run out. */
	return moved == -EAGAIN ? 0 : moved;
}

/* The descriptor that leads to the connection: the program's @fd, one that was kept, or -1. */
static int descriptor_for(struct sock *sock, int fd)
{
	return sock_is_behind(sock, fd) ? fd : own_fd(&sock->kept);
}

/* Waits for the kernel's socket and moves one run. Returns a count, or a negative errno. */
static long move_run(struct transfer *transfer, struct sock *sock, int fd, int flags, bool sending,
		     uint64_t deadline)
{
	const short events = sending ? POLLOUT : POLLIN;
	size_t length = transfer->left;
	uint8_t *run = flags & MSG_TRUNC ? NULL : transfer_next(transfer, &length);
	long moved = -EAGAIN;

	while (moved == -EAGAIN) {
		int socket = descriptor_for(sock, fd);
		int ready = socket < 0 ? -EBADF : wait_for_fd(socket, events, deadline);

		if (socket >= 0 && call_is_recalled(ready))
			moved = move_blocking(socket, run, length, flags, sending);
		else if (ready <= 0)
			return ready == -EINTR ? call_interruption(deadline != NEVER)
					       : ready ?: -EAGAIN;
		/* After some bytes, an error is left for the next call to report. */
		else if (transfer->done && (ready & (events | POLLERR)) != events)
			return 0;
		/* The descriptor may have been closed during the wait. */
		else if (descriptor_for(sock, fd) == socket)
			moved = sys(sending ? SYS_sendto : SYS_recvfrom, socket, run, length,
				    flags);
	}
	transfer->skip -= run ? length - (size_t)max_of(moved, 0) : 0;
	transfer_count(transfer, (size_t)max_of(moved, 0));
	return moved;
}

ssize_t transfer_finish_in_kernel(struct transfer *transfer, struct sock *sock, int fd,
				  size_t wanted, int flags, bool sending, uint64_t deadline)
{
	int own_flags = (flags & ~MSG_WAITALL) | MSG_DONTWAIT | MSG_NOSIGNAL;
	long moved = -EBADF;

	if (!transfer->done && sock_is_behind(sock, fd))
		return USE_KERNEL;
	while (transfer->done < wanted && transfer->left && !transfer->move) {
		moved = move_run(transfer, sock, fd, own_flags, sending, deadline);
		/* A second peek would see the same bytes again. */
		if (moved <= 0 || flags & MSG_PEEK)
			break;
	}
	if (moved == -EPIPE && sending && !transfer->done && !(flags & MSG_NOSIGNAL))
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
