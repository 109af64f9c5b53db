/* The write and send families, sendfile and splice. */
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "shim/hooks/hook.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/epoll.h"

static ssize_t send_from(struct sock *sock, int fd, const struct iovec *iov, size_t count,
			 int flags)
{
	struct transfer from;
	int error = transfer_init(&from, iov, count);

	return error ?: sock_send(sock, fd, &from, flags);
}

/* Unlike write(), writev() returns at once when given nothing. */
static ssize_t write_from(struct sock *sock, int fd, const struct iovec *iov, int count, int flags)
{
	struct transfer from;
	int error = transfer_init(&from, iov, (size_t)count);

	return error || (!from.left && !from.error) ? error : sock_send(sock, fd, &from, flags);
}

static ssize_t send_buffer(struct sock *sock, int fd, const void *buffer, size_t length, int flags)
{
	return (ssize_t)sock_send_at_once(sock, buffer, length, flags)
		       ?: send_from(sock, fd, IOV(buffer, min_of(length, LONGEST_TRANSFER)), 1,
				    flags);
}

/* It may have made a pipe or an eventfd in one of our epoll sets ready. */
static ssize_t noting_activity(ssize_t result)
{
	note_kernel_activity();
	return result;
}

/* With no daemon it is a tail call. */
#define sent_by_kernel(call) (session.arena ? noting_activity(call) : (call))

/* With this flag the kernel connects a fresh socket itself. */
static void prepare_kernel_send(int fd, int flags)
{
	if (unlikely(flags & MSG_FASTOPEN))
		fd_escape(fd, REASON_call);
}

/*
 * If some of the @count buffers at @iov are lazy, returns from the hook with @call, which has their
 * bytes in `output`. The kernel would keep using the pages of a MSG_ZEROCOPY.
 */
#define ON_LAZY_BYTES(fd, iov, count, flags, call)                   \
	if (elision_runs() && !((flags)&MSG_ZEROCOPY)) {             \
		struct output output;                                \
                                                                     \
		if (output_begin(&output, fd, iov, (size_t)(count))) \
			return output_finish(&output, call);         \
	}

/* The same for buffers that the program has listed. */
#define ON_LAZY_VECTOR(fd, iov, count, flags, call)               \
	if (elision_runs() && probe_vector(iov, (size_t)(count))) \
	ON_LAZY_BYTES(fd, iov, count, flags, call)

static ssize_t write_vector(int fd, const struct iovec *iov, size_t count)
{
	ON_SOCKET_OR_CANCEL(fd, FILE_CONNECTION, write_from(sock, fd, iov, (int)count, 0))
	return sent_by_kernel(REAL(writev)(fd, iov, (int)count));
}

ssize_t write(int fd, const void *buffer, size_t length)
{
	ON_LOGGED_WRITE(fd, IOV(buffer, length), 1, length <= SSIZE_MAX, -1, 0)
	ON_LAZY_BYTES(fd, IOV(buffer, length), 1, 0, write_vector(fd, output.iov, output.count))
	ON_SOCKET_OR_CANCEL(fd, FILE_CONNECTION, send_buffer(sock, fd, buffer, length, 0))
	return sent_by_kernel(REAL(write)(fd, buffer, length));
}

ssize_t writev(int fd, const struct iovec *iov, int count)
{
	ON_LOGGED_WRITE(fd, iov, count, true, -1, 0)
	ON_LAZY_VECTOR(fd, iov, count, 0, write_vector(fd, output.iov, output.count))
	return write_vector(fd, iov, (size_t)count);
}

ssize_t pwrite(int fd, const void *buffer, size_t length, off_t offset)
{
	ON_LOGGED_WRITE(fd, IOV(buffer, length), 1, length <= SSIZE_MAX && offset >= 0, offset, 0)
	ON_LAZY_BYTES(fd, IOV(buffer, length), 1, 0,
		      REAL(pwritev)(fd, output.iov, (int)output.count, offset))
	return REAL(pwrite)(fd, buffer, length, offset);
}

ssize_t pwritev(int fd, const struct iovec *iov, int count, off_t offset)
{
	ON_LOGGED_WRITE(fd, iov, count, offset >= 0, offset, 0)
	ON_LAZY_VECTOR(fd, iov, count, 0, REAL(pwritev)(fd, output.iov, (int)output.count, offset))
	return REAL(pwritev)(fd, iov, count, offset);
}

static ssize_t write_vector_at(int fd, const struct iovec *iov, int count, off_t offset, int flags)
{
	ON_SOCKET_OR_CANCEL(fd, kinds_for_v2(offset, flags),
			    flags & ~RWF_NOWAIT
				    ? sock_escape(sock, fd, REASON_call)
				    : write_from(sock, fd, iov, count, flags ? MSG_DONTWAIT : 0))
	return sent_by_kernel(REAL(pwritev2)(fd, iov, count, offset, flags));
}

ssize_t pwritev2(int fd, const struct iovec *iov, int count, off_t offset, int flags)
{
	ON_LOGGED_WRITE(fd, iov, count, offset >= -1, offset, flags)
	ON_LAZY_VECTOR(fd, iov, count, 0,
		       write_vector_at(fd, output.iov, (int)output.count, offset, flags))
	return write_vector_at(fd, iov, count, offset, flags);
}

ALIAS(pwrite64, pwrite);
ALIAS(pwritev64, pwritev);
ALIAS(pwritev64v2, pwritev2);

static ssize_t send_message(struct sock *sock, int fd, const struct msghdr *message, int flags)
{
	if (!message || message->msg_iovlen > IOV_MAX)
		return message ? -EMSGSIZE : -EFAULT;
	if (message->msg_controllen)
		return sock_escape(sock, fd, REASON_call);
	return send_from(sock, fd, message->msg_iov, message->msg_iovlen, flags);
}

/* Whoever receives a socket knows nothing of our endpoints. Fails as fd_escape_or_fail(). */
static bool release_passed_sockets(const struct msghdr *message)
{
	const char *end;

	if (!load_relaxed(&table_end) || !probe_can_read(message, sizeof(*message)) ||
	    !message->msg_control || !probe_can_read(message->msg_control, message->msg_controllen))
		return true;
	end = (const char *)message->msg_control + message->msg_controllen;
	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part;
	     part = CMSG_NXTHDR((struct msghdr *)message, part)) {
		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS ||
		    part->cmsg_len > (size_t)(end - (const char *)part))
			continue;
		for (size_t at = CMSG_LEN(0); at + sizeof(int) <= part->cmsg_len;
		     at += sizeof(int)) {
			int passed;

			memcpy(&passed, (const char *)part + at, sizeof(passed));
			if (!fd_escape_or_fail(passed, REASON_passed))
				return false;
		}
	}
	return true;
}

static ssize_t send_anywhere(int fd, const struct msghdr *message, int flags)
{
	ON_SOCKET_OR_CANCEL(fd, FILE_CONNECTION, send_message(sock, fd, message, flags))
	prepare_kernel_send(fd, flags);
	if (!release_passed_sockets(message))
		return -1;
	return sent_by_kernel(REAL(sendmsg)(fd, message, flags));
}

static ssize_t send_output(int fd, struct msghdr message, const struct output *output, int flags)
{
	message.msg_iov = output->iov;
	message.msg_iovlen = output->count;
	return send_anywhere(fd, &message, flags);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	if (elision_runs() && probe_can_read(message, sizeof(*message)))
		ON_LAZY_VECTOR(-1, message->msg_iov, message->msg_iovlen, flags,
			       send_output(fd, *message, &output, flags))
	return send_anywhere(fd, message, flags);
}

ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
	ON_LAZY_BYTES(-1, IOV(buffer, length), 1, flags,
		      send_output(fd, (struct msghdr){ 0 }, &output, flags))
	ON_SOCKET_OR_CANCEL(fd, FILE_CONNECTION, send_buffer(sock, fd, buffer, length, flags))
	return sent_by_kernel(REAL(send)(fd, buffer, length, flags));
}

ssize_t sendto(int fd, const void *buffer, size_t length, int flags, __CONST_SOCKADDR_ARG address,
	       socklen_t address_length)
{
	const struct msghdr to = { (void *)address.__sockaddr__, address_length };
	bool too_long = to.msg_name && address_length > sizeof(struct sockaddr_storage);

	/* sendmsg() would make light of a bad length. */
	ON_LAZY_BYTES(-1, IOV(buffer, length), !too_long && (!to.msg_name || address_length), flags,
		      send_output(fd, to, &output, flags))
	ON_SOCKET_OR_CANCEL(fd, FILE_CONNECTION,
			    too_long ? -EINVAL : send_buffer(sock, fd, buffer, length, flags))
	prepare_kernel_send(fd, flags);
	return sent_by_kernel(REAL(sendto)(fd, buffer, length, flags, address, address_length));
}

static bool is_sent_whole(const struct mmsghdr *message)
{
	size_t length = 0;

	for (size_t i = 0; i < message->msg_hdr.msg_iovlen; i++)
		length += message->msg_hdr.msg_iov[i].iov_len;
	return message->msg_len == length;
}

static long send_messages(struct sock *sock, int fd, struct mmsghdr *messages, unsigned count,
			  int flags)
{
	ssize_t result = 0;
	unsigned done = 0;

	while (done < min_of(count, (unsigned)IOV_MAX)) {
		result = send_message(sock, fd, (struct msghdr *)&messages[done], flags);
		if (result < 0)
			break;
		messages[done].msg_len = (unsigned)result;
		if (!is_sent_whole(&messages[done++]))
			break;
	}
	return done ?: result;
}

int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
	ON_SOCKET_OR_CANCEL(fd, FILE_CONNECTION, send_messages(sock, fd, messages, count, flags))
	prepare_kernel_send(fd, flags);
	for (unsigned i = 0; messages && i < min_of(count, (unsigned)IOV_MAX); i++) {
		if (!release_passed_sockets(&messages[i].msg_hdr))
			return -1;
	}
	return (int)sent_by_kernel(REAL(sendmmsg)(fd, messages, count, flags));
}

ssize_t sendfile(int to, int from, off_t *offset, size_t count)
{
	LOOK_AT(from)
	ON_SOCKET(to, FILE_CONNECTION, sock_send_file(sock, to, from, offset, count))
	ON_SOCKET(from, offset || !count ? 0 : FILE_CONNECTION,
		  sock_splice(sock, from, to, false, count, 0))
	return CHANGING(to, sent_by_kernel(REAL(sendfile)(to, from, offset, count)));
}

ssize_t sendfile64(int to, int from, off_t *offset, size_t count)
{
	return sendfile(to, from, offset, count);
}

ssize_t splice(int from, off_t *from_offset, int to, off_t *to_offset, size_t count, unsigned flags)
{
	const unsigned known = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
	/* The kernel refuses the rest, or returns 0, without touching the connection. */
	uint32_t kinds =
		count && !from_offset && !to_offset && !(flags & ~known) ? FILE_CONNECTION : 0;

	LOOK_AT(from)
	ON_SOCKET_OR_CANCEL(to, kinds, sock_splice(sock, to, from, true, count, flags))
	ON_SOCKET_OR_CANCEL(from, kinds, sock_splice(sock, from, to, false, count, flags))
	return CHANGING(
		to, sent_by_kernel(REAL(splice)(from, from_offset, to, to_offset, count, flags)));
}
