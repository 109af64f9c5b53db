/*
 * The write and send families, sendfile and splice. A write is offered to the write log, then to
 * elision, then to the accelerated connection. Each step yields USE_KERNEL if the write is not its.
 */
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "shim/hooks/barriers.h"
#include "shim/hooks/serve.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/epoll.h"

/* Writes to an accelerated connection. */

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

static ssize_t send_message(struct sock *sock, int fd, const struct msghdr *message, int flags)
{
	if (!message || message->msg_iovlen > IOV_MAX)
		return message ? -EMSGSIZE : -EFAULT;
	if (message->msg_controllen)
		return sock_escape(sock, fd, REASON_call);
	return send_from(sock, fd, message->msg_iov, message->msg_iovlen, flags);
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

/* Writes that the kernel serves. */

/*
 * Takes the result of the kernel's write, and returns it. The write may have made a pipe or an
 * eventfd ready, so the next epoll_wait() must ask the kernel. With no arena and no rings every
 * wait does that.
 */
static long noting_activity(long result)
{
	note_kernel_activity();
	return result;
}

/* Whether the hook has anything to do about a write that the kernel would serve. */
static inline bool is_watched(int fd)
{
	return kernel_activity_matters() || may_be_tracked(fd);
}

/* Sends @message to a ring, or else evaluates @kernel_call. */
#define SENDING(front, fd, message, flags, kernel_call)                         \
	TRACKING(call_, front, fd, false, tracked_send(&call_, message, flags), \
		 noting_activity(kernel_call))

/* With MSG_FASTOPEN the kernel connects a fresh socket itself, so the shim gives the socket up. */
static void prepare_kernel_send(int fd, int flags)
{
	if (unlikely(flags & MSG_FASTOPEN))
		fd_escape(fd, REASON_call);
}

/*
 * Hands back each socket that @message passes by SCM_RIGHTS, since the receiver knows nothing of
 * our endpoints. Returns false if one has stayed in accel. The call must then fail with ENOMEM.
 */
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

/*
 * If some of the @count buffers at @iov have lazy pages, puts a list of the same bytes with no such
 * page into @output and returns true. output_finish() must then follow. A MSG_ZEROCOPY is left
 * alone, because the kernel would go on using the pages after the call.
 */
ALWAYS_INLINE bool begin_if_lazy(struct output *output, int fd, const struct iovec *iov,
				 size_t count, int flags)
{
	return elision_runs() && !(flags & MSG_ZEROCOPY) && output_begin(output, fd, iov, count);
}

/* The same for a list of buffers that the program has made, and which may be a wild pointer. */
ALWAYS_INLINE bool begin_if_lazy_vector(struct output *output, int fd, const struct iovec *iov,
					size_t count, int flags)
{
	return elision_runs() && probe_vector(iov, count) &&
	       begin_if_lazy(output, fd, iov, count, flags);
}

static long writev_on_socket(enum front front, int fd, const struct iovec *iov, int count)
{
	return WITH_SOCKET_OR_CANCEL(front, sock, fd, FILE_CONNECTION,
				     write_from(sock, fd, iov, count, 0));
}

/* Writes and finishes @output. */
static long write_output(enum front front, int fd, struct output *output)
{
	long result = writev_on_socket(front, fd, output->iov, (int)output->count);

	if (result == USE_KERNEL)
		result = SENDING(front, fd, BUFFERS(output->iov, output->count), 0,
				 PASS_ON(front, writev, fd, output->iov, (int)output->count));
	return output_finish(output, result);
}

INLINED long serve_write(enum front front, int fd, const void *buffer, size_t length)
{
	struct output output;
	long result;

	if (is_logged(fd) && length <= SSIZE_MAX)
		return persist_write(fd, IOV(buffer, length), 1, -1, 0);
	if (elision_runs() && output_begin(&output, fd, IOV(buffer, length), 1))
		return write_output(front, fd, &output);
	result = WITH_SOCKET_OR_CANCEL(front, sock, fd, FILE_CONNECTION,
				       send_buffer(sock, fd, buffer, length, 0));
	if (result != USE_KERNEL || !is_watched(fd))
		return result;
	return SENDING(front, fd, BUFFERS(IOV(buffer, length), 1), 0,
		       PASS_ON(front, write, fd, buffer, length));
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
	return SERVED_OR(serve_write(FRONT_LIBC, fd, buffer, length),
			 REAL(write)(fd, buffer, length));
}

INLINED long serve_writev(enum front front, int fd, const struct iovec *iov, int count)
{
	struct output output;
	long result;

	if (is_logged(fd))
		return persist_write(fd, iov, count, -1, 0);
	if (begin_if_lazy_vector(&output, fd, iov, (size_t)count, 0))
		return write_output(front, fd, &output);
	result = writev_on_socket(front, fd, iov, count);
	if (result != USE_KERNEL || !is_watched(fd))
		return result;
	return SENDING(front, fd, BUFFERS(iov, count), 0, PASS_ON(front, writev, fd, iov, count));
}

EXPORT ssize_t writev(int fd, const struct iovec *iov, int count)
{
	return SERVED_OR(serve_writev(FRONT_LIBC, fd, iov, count), REAL(writev)(fd, iov, count));
}

/* Writes @output at @offset, and finishes it. */
static long write_output_at(enum front front, int fd, struct output *output, off_t offset)
{
	return output_finish(output,
			     PASS_ON(front, pwritev, fd, output->iov, (int)output->count, offset));
}

INLINED long serve_pwrite64(enum front front, int fd, const void *buffer, size_t length,
			    off_t offset)
{
	struct output output;

	if (is_logged(fd) && length <= SSIZE_MAX && offset >= 0)
		return persist_write(fd, IOV(buffer, length), 1, offset, 0);
	if (elision_runs() && output_begin(&output, fd, IOV(buffer, length), 1))
		return write_output_at(front, fd, &output, offset);
	return USE_KERNEL;
}

EXPORT ssize_t pwrite(int fd, const void *buffer, size_t length, off_t offset)
{
	return SERVED_OR(serve_pwrite64(FRONT_LIBC, fd, buffer, length, offset),
			 REAL(pwrite)(fd, buffer, length, offset));
}

INLINED long serve_pwritev(enum front front, int fd, const struct iovec *iov, int count,
			   off_t offset)
{
	struct output output;

	if (is_logged(fd) && offset >= 0)
		return persist_write(fd, iov, count, offset, 0);
	if (begin_if_lazy_vector(&output, fd, iov, (size_t)count, 0))
		return write_output_at(front, fd, &output, offset);
	return USE_KERNEL;
}

EXPORT ssize_t pwritev(int fd, const struct iovec *iov, int count, off_t offset)
{
	return SERVED_OR(serve_pwritev(FRONT_LIBC, fd, iov, count, offset),
			 REAL(pwritev)(fd, iov, count, offset));
}

INLINED long serve_pwritev2(enum front front, int fd, const struct iovec *iov, int count,
			    off_t offset, int flags)
{
	struct output output;
	long result;
	bool lazy;

	if (is_logged(fd) && offset >= -1)
		return persist_write(fd, iov, count, offset, flags);
	if (offset == -1)
		tracked_escape(fd, REASON_call);
	lazy = begin_if_lazy_vector(&output, fd, iov, (size_t)count, 0);
	if (lazy) {
		iov = output.iov;
		count = (int)output.count;
	}
	result = WITH_SOCKET_OR_CANCEL(
		front, sock, fd, kinds_for_v2(offset, flags),
		flags & ~RWF_NOWAIT ? sock_escape(sock, fd, REASON_call)
				    : write_from(sock, fd, iov, count, flags ? MSG_DONTWAIT : 0));
	/* It may have been handed back meanwhile. */
	if (result == USE_KERNEL && offset == -1)
		tracked_escape(fd, REASON_call);
	if (result == USE_KERNEL && (lazy || kernel_activity_matters()))
		result =
			noting_activity(PASS_ON_V2(front, pwritev2, fd, iov, count, offset, flags));
	return lazy ? output_finish(&output, result) : result;
}

EXPORT ssize_t pwritev2(int fd, const struct iovec *iov, int count, off_t offset, int flags)
{
	return SERVED_OR(serve_pwritev2(FRONT_LIBC, fd, iov, count, offset, flags),
			 REAL(pwritev2)(fd, iov, count, offset, flags));
}

ALIAS(pwrite64, pwrite);
ALIAS(pwritev64, pwritev);
ALIAS(pwritev64v2, pwritev2);

/* Sends @message on an accelerated connection, or gets it ready for the kernel: USE_KERNEL. */
static long sendmsg_on_socket(enum front front, int fd, const struct msghdr *message, int flags)
{
	long result = WITH_SOCKET_OR_CANCEL(front, sock, fd, FILE_CONNECTION,
					    send_message(sock, fd, message, flags));

	if (result != USE_KERNEL)
		return result;
	prepare_kernel_send(fd, flags);
	return release_passed_sockets(message) ? USE_KERNEL : -ENOMEM;
}

/* Sends and finishes @output, with the address and control data of @header, which may be NULL. */
static long send_output(enum front front, int fd, const struct msghdr *header,
			struct output *output, int flags)
{
	struct msghdr message = header ? *header : (struct msghdr){ 0 };
	long result;

	message.msg_iov = output->iov;
	message.msg_iovlen = output->count;
	result = sendmsg_on_socket(front, fd, &message, flags);
	if (result == USE_KERNEL)
		result = SENDING(front, fd, &message, flags,
				 PASS_ON(front, sendmsg, fd, &message, flags));
	return output_finish(output, result);
}

INLINED long serve_sendmsg(enum front front, int fd, const struct msghdr *message, int flags)
{
	struct output output;
	long result;

	if (elision_runs() && probe_can_read(message, sizeof(*message)) &&
	    begin_if_lazy_vector(&output, -1, message->msg_iov, message->msg_iovlen, flags))
		return send_output(front, fd, message, &output, flags);
	result = sendmsg_on_socket(front, fd, message, flags);
	if (result != USE_KERNEL || !is_watched(fd))
		return result;
	return SENDING(front, fd, message, flags, PASS_ON(front, sendmsg, fd, message, flags));
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	return SERVED_OR(serve_sendmsg(FRONT_LIBC, fd, message, flags),
			 REAL(sendmsg)(fd, message, flags));
}

/* sendto(), and libc's send() if @is_send, which has no address and so cannot connect. */
ALWAYS_INLINE long send_to(enum front front, bool is_send, int fd, const void *buffer,
			   size_t length, int flags, const struct sockaddr *address,
			   socklen_t address_length)
{
	bool too_long = address && address_length > sizeof(struct sockaddr_storage);
	/* Lazy bytes go by sendmsg(), which accepts address lengths that sendto() refuses. */
	bool fits_sendmsg = !too_long && (!address || address_length);
	struct output output;
	long result;

	if (elision_runs() && fits_sendmsg &&
	    begin_if_lazy(&output, -1, IOV(buffer, length), 1, flags))
		return send_output(front, fd,
				   is_send ? NULL
					   : &(struct msghdr){ (void *)address, address_length },
				   &output, flags);
	result = WITH_SOCKET_OR_CANCEL(front, sock, fd, FILE_CONNECTION,
				       too_long ? -EINVAL
						: send_buffer(sock, fd, buffer, length, flags));
	if (result != USE_KERNEL)
		return result;
	if (!is_send)
		prepare_kernel_send(fd, flags);
	if (!is_watched(fd) || too_long)
		return USE_KERNEL;
	return SENDING(front, fd, BUFFERS(IOV(buffer, min_of(length, LONGEST_TRANSFER)), 1), flags,
		       is_send ? from_libc(REAL(send)(fd, buffer, length, flags))
			       : PASS_ON(front, sendto, fd, buffer, length, flags, address,
					 address_length));
}

INLINED long serve_sendto(enum front front, int fd, const void *buffer, size_t length, int flags,
			  const struct sockaddr *address, socklen_t address_length)
{
	return send_to(front, false, fd, buffer, length, flags, address, address_length);
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t length, int flags,
		      __CONST_SOCKADDR_ARG address, socklen_t address_length)
{
	return SERVED_OR(serve_sendto(FRONT_LIBC, fd, buffer, length, flags, address.__sockaddr__,
				      address_length),
			 REAL(sendto)(fd, buffer, length, flags, address, address_length));
}

EXPORT ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
	return SERVED_OR(send_to(FRONT_LIBC, true, fd, buffer, length, flags, NULL, 0),
			 REAL(send)(fd, buffer, length, flags));
}

INLINED long serve_sendmmsg(enum front front, int fd, struct mmsghdr *messages, unsigned count,
			    int flags)
{
	long result = WITH_SOCKET_OR_CANCEL(front, sock, fd, FILE_CONNECTION,
					    send_messages(sock, fd, messages, count, flags));

	if (result != USE_KERNEL)
		return result;
	prepare_kernel_send(fd, flags);
	connection_escape(fd, REASON_call);
	for (unsigned i = 0; messages && i < min_of(count, (unsigned)IOV_MAX); i++) {
		if (!release_passed_sockets(&messages[i].msg_hdr))
			return -ENOMEM;
	}
	if (!kernel_activity_matters())
		return USE_KERNEL;
	return noting_activity(PASS_ON(front, sendmmsg, fd, messages, count, flags));
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
	return SERVED_OR(serve_sendmmsg(FRONT_LIBC, fd, messages, count, flags),
			 REAL(sendmmsg)(fd, messages, count, flags));
}

/* Unlike splice(), libc's sendfile() is no cancellation point. */
INLINED long serve_sendfile(enum front front, int to, int from, off_t *offset, size_t count)
{
	struct file_barrier barrier;
	long result = look_at_fd(from);

	if (result == USE_KERNEL)
		result = WITH_SOCKET(sock, to, FILE_CONNECTION,
				     sock_send_file(sock, to, from, offset, count));
	if (result == USE_KERNEL && !offset && count)
		result = WITH_SOCKET(sock, from, FILE_CONNECTION,
				     sock_splice(sock, from, to, false, count, 0));
	if (result != USE_KERNEL)
		return result;
	if (!offset && count)
		connection_escape(from, REASON_call);
	result = begin_fd_change(&barrier, to, KEEPS_ALL);
	if (result == USE_KERNEL && is_watched(to))
		return TRACKING(call, FRONT_RAW, to, false,
				tracked_send_file(&call, from, offset, count),
				noting_activity(PASS_ON(front, sendfile, to, from, offset, count)));
	return result ?: end_change(&barrier, PASS_ON(front, sendfile, to, from, offset, count));
}

EXPORT ssize_t sendfile(int to, int from, off_t *offset, size_t count)
{
	return SERVED_OR(serve_sendfile(FRONT_LIBC, to, from, offset, count),
			 REAL(sendfile)(to, from, offset, count));
}

EXPORT ssize_t sendfile64(int to, int from, off_t *offset, size_t count)
{
	return sendfile(to, from, offset, count);
}

INLINED long serve_splice(enum front front, int from, off_t *from_offset, int to, off_t *to_offset,
			  size_t count, unsigned flags)
{
	const unsigned known = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
	/* With other arguments the kernel fails, or returns 0, without touching the connection. */
	uint32_t kinds =
		count && !from_offset && !to_offset && !(flags & ~known) ? FILE_CONNECTION : 0;
	struct file_barrier barrier;
	long result = look_at_fd(from);

	if (result == USE_KERNEL)
		result = WITH_SOCKET_OR_CANCEL(front, sock, to, kinds,
					       sock_splice(sock, to, from, true, count, flags));
	if (result == USE_KERNEL)
		result = WITH_SOCKET_OR_CANCEL(front, sock, from, kinds,
					       sock_splice(sock, from, to, false, count, flags));
	if (result != USE_KERNEL)
		return result;
	if (kinds)
		connection_escape(from, REASON_call);
	result = begin_fd_change(&barrier, to, KEEPS_ALL);
	if (result == USE_KERNEL && kinds && is_watched(to))
		return TRACKING(call, front, to, false,
				tracked_send_in_kernel(&call, flags & SPLICE_F_MORE),
				noting_activity(PASS_ON(front, splice, from, from_offset, to,
							to_offset, count, flags)));
	return result
		       ?: end_change(&barrier, PASS_ON(front, splice, from, from_offset, to,
						       to_offset, count, flags));
}

EXPORT ssize_t splice(int from, off_t *from_offset, int to, off_t *to_offset, size_t count,
		      unsigned flags)
{
	return SERVED_OR(serve_splice(FRONT_LIBC, from, from_offset, to, to_offset, count, flags),
			 REAL(splice)(from, from_offset, to, to_offset, count, flags));
}
