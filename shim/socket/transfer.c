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

ssize_t transfer_finish_in_kernel(struct transfer *transfer, struct sock *sock, int fd,
				  size_t wanted, int flags, bool sending, uint64_t deadline)
{
	const short events = sending ? POLLOUT : POLLIN;

	if (!sock_is_behind(sock, fd))
		return transfer_result(transfer, -EBADF);
	if (!transfer->done)
		return USE_KERNEL;
	flags = (flags & ~MSG_WAITALL) | MSG_DONTWAIT | MSG_NOSIGNAL;
	while (transfer->done < wanted && !transfer->move) {
		size_t length = transfer->left;
		uint8_t *run = flags & MSG_TRUNC ? NULL : transfer_next(transfer, &length);
		/* An error is left for the next call to report. */
		int ready = wait_for_fd(fd, events, deadline);
		long moved = 0;

		if (call_is_recalled(ready))
			moved = move_blocking(fd, run, length, flags, sending);
		else if (ready > 0 && (ready & (events | POLLERR)) == events)
			moved = sys(sending ? SYS_sendto : SYS_recvfrom, fd, run, length, flags);
		if (moved <= 0 && moved != -EAGAIN)
			break;
		moved = max_of(moved, 0);
		transfer->skip -= run ? length - (size_t)moved : 0;
		transfer_count(transfer, (size_t)moved);
	}
	return (ssize_t)transfer->done;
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
