/* Messages with descriptors on a Unix socket. */
#ifndef ACCEL_MESSAGE_H
#define ACCEL_MESSAGE_H

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "common/base/base.h"

#define MESSAGE_FDS 3
/* Not CMSG_SPACE(), whose padding has room for one more descriptor. */
#define MESSAGE_CONTROL_BYTES CMSG_LEN(MESSAGE_FDS * sizeof(int))

struct fd_list {
	unsigned count;
	int fds[MESSAGE_FDS];
};

/*
 * A system call that returns a negative errno, leaves errno alone and is no cancellation point.
 * The daemons and the shim each supply one: the shim's must not run into its own hooks.
 */
long raw_syscall(long number, long a, long b, long c, long d, long e, long f);

#define SYS_PAD_(number, a, b, c, d, e, f, ...) \
	raw_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define sys(...) SYS_PAD_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

/* These return the message's length or a negative errno. @fds may be NULL for none. */
ssize_t message_send(int socket, const void *message, size_t length, const struct fd_list *fds,
		     int flags);
ssize_t message_send_parts(int socket, struct iovec *parts, size_t count, const struct fd_list *fds,
			   int flags);
/* A message longer than @length reports its true length. Descriptors are close-on-exec. */
ssize_t message_receive(int socket, void *message, size_t length, struct fd_list *fds, int flags);
/* Like message_receive(). On return *@flags holds the kernel's msg_flags, such as MSG_CTRUNC. */
ssize_t message_receive_flags(int socket, void *message, size_t length, struct fd_list *fds,
			      int *flags);

/*
 * Lists the descriptors that a recvmsg() with MESSAGE_CONTROL_BYTES has installed. That includes a
 * pidfd, which any holder of the socket can ask for with SO_PASSPIDFD.
 */
void message_find_fds(const struct msghdr *header, struct fd_list *fds);

void fd_list_close(struct fd_list *fds);

#endif
