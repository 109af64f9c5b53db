/* The read and recv families. */
#include <unistd.h>

#include "shim/hooks/hook.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/sleep.h"

ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
		       __SOCKADDR_ARG address, socklen_t *address_length);
ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room);
ssize_t __pread64_chk(int fd, void *buffer, size_t length, off_t offset, size_t room);

/* With any other, the result need not be the number of bytes written. */
#define PLAIN_FLAGS (MSG_DONTWAIT | MSG_WAITALL | MSG_NOSIGNAL | MSG_CMSG_CLOEXEC | MSG_PEEK)

#define ON_RECEIVE(fd, kinds, call) ON_SOCKET_OR_CANCEL(fd, kinds, (self.caller = CALLER, call))

/* Follows a plain read by the kernel. @buffers is evaluated only if that has @got enough. */
#define WATCH_INPUT(got, buffers)                                                                  \
	((got) > 0 && elision_wants(got, watch_size) ? input_watch(buffers, (size_t)(got), CALLER) \
						     : (void)0)

/*
 * Evaluates @call, a read by the kernel into the @count buffers at `via`, which are @buffers or
 * stand in for them. @size is at least what it asks for. With a @count of 0 it is left alone.
 */
#define FROM_KERNEL_LARGE(fd, flags, buffers, count, size, call)                     \
	({                                                                           \
		const struct iovec *via = (buffers);                                 \
		size_t count_ = (size_t)(count);                                     \
		struct input input_;                                                 \
		bool elided_ = elision_wants(size, input_size) &&                    \
			       input_begin(&input_, fd, flags, via, count_, CALLER); \
		ssize_t got_;                                                        \
                                                                                     \
		via = elided_ ? input_.iov : via;                                    \
		got_ = (call);                                                       \
		if (elided_)                                                         \
			input_finish(&input_, got_);                                 \
		else if (count_)                                                     \
			WATCH_INPUT(got_, via);                                      \
		got_;                                                                \
	})

/* A small one is a tail call: each return that follows a system call is mispredicted. */
#define FROM_KERNEL(fd, flags, buffers, count, size, call)                  \
	(elision_wants(size, input_size) || elision_wants(size, watch_size) \
		 ? FROM_KERNEL_LARGE(fd, flags, buffers, count, size, call) \
		 : ({                                                       \
			   const struct iovec *via = (buffers);             \
			   call;                                            \
		   }))

/* The count for FROM_KERNEL(), of buffers that the program has listed. */
static size_t count_if_sound(const struct iovec *iov, size_t count)
{
	return !elision_wants(SSIZE_MAX, input_size) || probe_vector(iov, count) ? count : 0;
}

static ssize_t receive_into(struct sock *sock, int fd, const struct iovec *iov, size_t count,
			    int flags)
{
	struct transfer to;
	int error = transfer_init(&to, iov, count);

	return error ?: sock_receive(sock, fd, &to, flags);
}

/* Unlike recv(), read() returns at once when asked for nothing. */
static ssize_t read_into(struct sock *sock, int fd, const struct iovec *iov, size_t count,
			 int flags)
{
	struct transfer to;
	int error = transfer_init(&to, iov, count);

	return error || (!to.left && !to.error) ? error : sock_receive(sock, fd, &to, flags);
}

static ssize_t receive_buffer(struct sock *sock, int fd, void *buffer, size_t length, int flags)
{
	/* What is discarded needs no buffer. */
	return (ssize_t)sock_receive_at_once(sock, buffer, length, flags)
		       ?: receive_into(sock, fd,
				       IOV(flags & MSG_TRUNC ? sock : buffer,
					   min_of(length, LONGEST_TRANSFER)),
				       1, flags);
}

static ssize_t read_buffer(struct sock *sock, int fd, void *buffer, size_t length)
{
	return (ssize_t)sock_receive_at_once(sock, buffer, length <= SSIZE_MAX ? length : 0, 0)
		       ?: read_into(sock, fd, IOV(buffer, length), 1, 0);
}

ssize_t read(int fd, void *buffer, size_t length)
{
	ON_RECEIVE(fd, FILE_CONNECTION, read_buffer(sock, fd, buffer, length))
	LOOK_AT(fd)
	return FROM_KERNEL(fd, ANY_FILE, IOV(buffer, length), 1, length,
			   REAL(read)(fd, via->iov_base, length));
}

ssize_t readv(int fd, const struct iovec *iov, int count)
{
	ON_RECEIVE(fd, FILE_CONNECTION, read_into(sock, fd, iov, (size_t)count, 0))
	LOOK_AT(fd)
	return FROM_KERNEL(fd, ANY_FILE, iov, count_if_sound(iov, (size_t)count), SSIZE_MAX,
			   REAL(readv)(fd, via, count));
}

ssize_t pread(int fd, void *buffer, size_t length, off_t offset)
{
	LOOK_AT(fd)
	return FROM_KERNEL(fd, ANY_FILE, IOV(buffer, length), 1, length,
			   REAL(pread)(fd, via->iov_base, length, offset));
}

ssize_t preadv(int fd, const struct iovec *iov, int count, off_t offset)
{
	LOOK_AT(fd)
	return FROM_KERNEL(fd, ANY_FILE, iov, count_if_sound(iov, (size_t)count), SSIZE_MAX,
			   REAL(preadv)(fd, via, count, offset));
}

ssize_t preadv2(int fd, const struct iovec *iov, int count, off_t offset, int flags)
{
	ON_RECEIVE(fd, kinds_for_v2(offset, flags),
		   flags & ~RWF_NOWAIT
			   ? sock_escape(sock, fd, REASON_call)
			   : read_into(sock, fd, iov, (size_t)count, flags ? MSG_DONTWAIT : 0))
	LOOK_AT(fd)
	return FROM_KERNEL(fd, ANY_FILE, iov, count_if_sound(iov, (size_t)count), SSIZE_MAX,
			   REAL(preadv2)(fd, via, count, offset, flags));
}

ALIAS(pread64, pread);
ALIAS(preadv64, preadv);
ALIAS(preadv64v2, preadv2);

ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
	ON_RECEIVE(fd, FILE_CONNECTION, receive_buffer(sock, fd, buffer, length, flags))
	return FROM_KERNEL(fd, flags, IOV(buffer, length), !(flags & ~PLAIN_FLAGS), length,
			   REAL(recv)(fd, via->iov_base, length, flags));
}

/* TCP names no sender. */
static ssize_t with_no_name(ssize_t result, const void *address, socklen_t *length)
{
	if (result < 0 || !address)
		return result;
	if (!length || (int)*length < 0)
		return length ? -EINVAL : -EFAULT;
	*length = 0;
	return result;
}

ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG address,
		 socklen_t *address_length)
{
	ON_RECEIVE(fd, FILE_CONNECTION,
		   with_no_name(receive_buffer(sock, fd, buffer, length, flags),
				address.__sockaddr__, address_length))
	return FROM_KERNEL(
		fd, flags, IOV(buffer, length), !(flags & ~PLAIN_FLAGS), length,
		REAL(recvfrom)(fd, via->iov_base, length, flags, address, address_length));
}

static ssize_t receive_message(struct sock *sock, int fd, struct msghdr *message, int flags)
{
	ssize_t result;

	if (!message || message->msg_iovlen > IOV_MAX)
		return message ? -EMSGSIZE : -EFAULT;
	result = receive_into(sock, fd, message->msg_iov, message->msg_iovlen, flags);
	if (result >= 0) {
		message->msg_controllen = 0;
		message->msg_flags = flags & MSG_CMSG_CLOEXEC;
	}
	return with_no_name(result, message->msg_name, &message->msg_namelen);
}

static ssize_t receive_message_via(int fd, struct msghdr *message, const struct iovec *via,
				   int flags)
{
	struct msghdr copy = *message;
	ssize_t result;

	copy.msg_iov = (struct iovec *)via;
	result = REAL(recvmsg)(fd, via == message->msg_iov ? message : &copy, flags);
	if (via != message->msg_iov) {
		copy.msg_iov = message->msg_iov;
		*message = copy;
	}
	return result;
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	ssize_t got;

	ON_RECEIVE(fd, FILE_CONNECTION, receive_message(sock, fd, message, flags))
	if (!message || flags & ~PLAIN_FLAGS)
		return REAL(recvmsg)(fd, message, flags);
	if (elision_wants(SSIZE_MAX, input_size) && probe_can_write(message, sizeof(*message)))
		return FROM_KERNEL(fd, flags, message->msg_iov,
				   count_if_sound(message->msg_iov, message->msg_iovlen), SSIZE_MAX,
				   receive_message_via(fd, message, via, flags));
	/* The kernel looks first, so that a wild pointer is its to refuse. */
	got = REAL(recvmsg)(fd, message, flags);
	WATCH_INPUT(got, message->msg_iov);
	return got;
}

/* As on Linux, the time-out is looked at only after each message. */
static long receive_messages(struct sock *sock, int fd, struct mmsghdr *messages, unsigned count,
			     int flags, struct timespec *timeout)
{
	uint64_t deadline, now;
	ssize_t result = 0;
	unsigned done = 0;

	if (timeout && !timespec_is_valid(timeout))
		return -EINVAL;
	deadline = deadline_after(clock_now(), timeout);
	if (sock_status(sock) & STATUS_ENDED && (result = sock_take_error(sock)))
		return result;
	while (done < count) {
		result = receive_message(sock, fd, (struct msghdr *)&messages[done],
					 flags & ~MSG_WAITFORONE);
		if (result < 0)
			break;
		messages[done++].msg_len = (unsigned)result;
		flags |= flags & MSG_WAITFORONE ? MSG_DONTWAIT : 0;
		if (deadline == NEVER)
			continue;
		now = clock_now();
		*timeout = time_left(deadline, now + DEADLINE_SLACK);
		if (now >= deadline)
			break;
	}
	/* The next call reports it. */
	if (done && (result == -ECONNRESET || result == -ETIMEDOUT))
		store_relaxed(&sock->endpoint->error, (uint32_t)-result);
	return done ?: result;
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags, struct timespec *timeout)
{
	ON_RECEIVE(fd, FILE_CONNECTION, receive_messages(sock, fd, messages, count, flags, timeout))
	return REAL(recvmmsg)(fd, messages, count, flags, timeout);
}

ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
	if (length > room)
		__chk_fail();
	return read(fd, buffer, length);
}

ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room)
{
	if (length > room)
		__chk_fail();
	return pread(fd, buffer, length, offset);
}

ALIAS(__pread64_chk, __pread_chk);

ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags)
{
	if (length > room)
		__chk_fail();
	return recv(fd, buffer, length, flags);
}

ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
		       __SOCKADDR_ARG address, socklen_t *address_length)
{
	if (length > room)
		__chk_fail();
	return recvfrom(fd, buffer, length, flags, address, address_length);
}
