#include "common/base/message.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#ifndef SCM_PIDFD
#define SCM_PIDFD 4 /* from Linux 6.5 */
#endif

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(MESSAGE_FDS * sizeof(int))];
};

ssize_t message_send_parts(int socket, struct iovec *parts, size_t count, const struct fd_list *fds,
			   int flags)
{
	struct msghdr header = { .msg_iov = parts, .msg_iovlen = count };
	union fd_space space = { .bytes = { 0 } };
	long sent;

	if (fds && fds->count) {
		size_t size = fds->count * sizeof(int);

		space.header.cmsg_level = SOL_SOCKET;
		space.header.cmsg_type = SCM_RIGHTS;
		space.header.cmsg_len = CMSG_LEN(size);
		memcpy(space.bytes + CMSG_LEN(0), fds->fds, size);
		header.msg_control = &space;
		header.msg_controllen = CMSG_SPACE(size);
	}
	do
		sent = sys(SYS_sendmsg, socket, &header, flags | MSG_NOSIGNAL);
	while (sent == -EINTR);
	return sent;
}

ssize_t message_send(int socket, const void *message, size_t length, const struct fd_list *fds,
		     int flags)
{
	return message_send_parts(socket, &(struct iovec){ (void *)message, length }, 1, fds,
				  flags);
}

void message_find_fds(const struct msghdr *header, struct fd_list *fds)
{
	const struct cmsghdr *first = CMSG_FIRSTHDR(header);

	fds->count = 0;
	if (first && (first->cmsg_type == SCM_RIGHTS || first->cmsg_type == SCM_PIDFD)) {
		fds->count = (unsigned)((first->cmsg_len - CMSG_LEN(0)) / sizeof(int));
		memcpy(fds->fds, CMSG_DATA(first), fds->count * sizeof(int));
	}
}

ssize_t message_receive_flags(int socket, void *message, size_t length, struct fd_list *fds,
			      int *flags)
{
	struct iovec part = { message, length };
	struct msghdr header = { .msg_iov = &part, .msg_iovlen = 1 };
	union fd_space space = { .bytes = { 0 } };
	long got;

	if (fds) {
		fds->count = 0;
		header.msg_control = &space;
		header.msg_controllen = MESSAGE_CONTROL_BYTES;
	}
	do
		got = sys(SYS_recvmsg, socket, &header, *flags | MSG_TRUNC | MSG_CMSG_CLOEXEC);
	while (got == -EINTR);
	if (got >= 0 && fds)
		message_find_fds(&header, fds);
	*flags = header.msg_flags;
	return got;
}

ssize_t message_receive(int socket, void *message, size_t length, struct fd_list *fds, int flags)
{
	return message_receive_flags(socket, message, length, fds, &flags);
}

void fd_list_close(struct fd_list *fds)
{
	for (unsigned i = 0; i < fds->count; i++) {
		if (fds->fds[i] >= 0)
			sys(SYS_close, fds->fds[i]);
	}
	fds->count = 0;
}
