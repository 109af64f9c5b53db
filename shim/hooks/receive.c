/* The read and recv families. */
#include <unistd.h>

#include "shim/hooks/barriers.h"
#include "shim/hooks/serve.h"
#include "shim/runtime/probe.h"
#include "shim/socket/wait/sleep.h"

ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
		       __SOCKADDR_ARG address, socklen_t *address_length);
ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room);
ssize_t __pread64_chk(int fd, void *buffer, size_t length, off_t offset, size_t room);

/* With any other flag, the result need not be the number of bytes put into the buffers. */
#define PLAIN_FLAGS (MSG_DONTWAIT | MSG_WAITALL | MSG_NOSIGNAL | MSG_CMSG_CLOEXEC | MSG_PEEK)

/* Reads of an accelerated connection. */

/* WITH_SOCKET_OR_CANCEL() that notes the program's call site, by which elision keeps its policy. */
#define RECEIVING(front, sock, fd, kinds, call) \
	WITH_SOCKET_OR_CANCEL(front, sock, fd, kinds, (self.caller = CALLER, call))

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
	/* MSG_TRUNC discards the bytes, so @buffer may be NULL. Any other pointer will do then. */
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

/* Completes a receive that asks for the sender's address. TCP reports an empty one. */
static ssize_t with_no_name(ssize_t result, const void *address, socklen_t *length)
{
	if (result < 0 || !address)
		return result;
	if (!length || (int)*length < 0)
		return length ? -EINVAL : -EFAULT;
	*length = 0;
	return result;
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

/* As on Linux, the time-out is checked only after each message. */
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
	/* The messages are returned now, so the error is put back for the next call. */
	if (done && (result == -ECONNRESET || result == -ETIMEDOUT))
		store_relaxed(&sock->endpoint->error, (uint32_t)-result);
	return done ?: result;
}

/* Reads that the kernel serves, and in which elision has an interest. */

struct large_read {
	const struct iovec *iov; /* for the kernel: the program's buffers, or elision's */
	size_t count;
	const void *caller;
	bool elided;
	struct input input;
};

/* Whether a read of up to @size bytes is large enough for elision to redirect or to watch. */
static inline bool is_large(size_t size)
{
	return elision_wants(size, input_size) || elision_wants(size, watch_size);
}

/* Tells elision's policy that the kernel has read @got bytes into the program's own buffers. */
static inline void watch_input(const struct iovec *iov, long got, const void *caller)
{
	if (got > 0 && elision_wants(got, watch_size))
		input_watch(iov, (size_t)got, caller);
}

/*
 * Begins a read of at most @size bytes into the @count buffers at @iov. The kernel must then be
 * given `large->iov` instead. With a @count of 0, elision leaves the read alone.
 */
ALWAYS_INLINE void large_read_begin(struct large_read *large, int fd, int flags,
				    const struct iovec *iov, size_t count, size_t size)
{
	large->count = count;
	large->caller = CALLER;
	large->elided = elision_wants(size, input_size) &&
			input_begin(&large->input, fd, flags, iov, count, large->caller);
	large->iov = large->elided ? large->input.iov : iov;
}

/* The same for a list of buffers that the program has made, and which may be a wild pointer. */
ALWAYS_INLINE void large_readv_begin(struct large_read *large, int fd, int flags,
				     const struct iovec *iov, size_t count)
{
	bool is_wild = elision_wants(SSIZE_MAX, input_size) && !probe_vector(iov, count);

	large_read_begin(large, fd, flags, iov, is_wild ? 0 : count, SSIZE_MAX);
}

/* Takes the kernel's result, and returns it. */
ALWAYS_INLINE long large_read_finish(struct large_read *large, long got)
{
	if (large->elided)
		input_finish(&large->input, got);
	else if (large->count)
		watch_input(large->iov, got, large->caller);
	return got;
}

/*
 * Whether the hook has anything to do about a read of up to @size bytes that the kernel would
 * serve.
 */
static inline bool is_watched(int fd, size_t size)
{
	return is_large(size) || may_be_tracked(fd);
}

/* read() or readv() into the buffers at @iov, from a ring or else by @kernel_call. */
#define READING(front, fd, iov, count, kernel_call)                                       \
	TRACKING(call_, front, fd, true, tracked_receive(&call_, BUFFERS(iov, count), 0), \
		 kernel_call)
/* The same for recvmsg(). */
#define RECEIVING_MESSAGE(front, fd, message, flags, kernel_call) \
	TRACKING(call_, front, fd, false, tracked_receive(&call_, message, flags), kernel_call)

INLINED long serve_read(enum front front, int fd, void *buffer, size_t length)
{
	long result =
		RECEIVING(front, sock, fd, FILE_CONNECTION, read_buffer(sock, fd, buffer, length));
	struct large_read large;

	if (result == USE_KERNEL)
		result = look_at_fd(fd);
	if (result != USE_KERNEL || !is_watched(fd, length))
		return result;
	large_read_begin(&large, fd, ANY_FILE, IOV(buffer, length), 1, length);
	return large_read_finish(&large,
				 READING(front, fd, large.iov, 1,
					 PASS_ON(front, read, fd, large.iov->iov_base, length)));
}

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
	return SERVED_OR(serve_read(FRONT_LIBC, fd, buffer, length),
			 REAL(read)(fd, buffer, length));
}

INLINED long serve_readv(enum front front, int fd, const struct iovec *iov, int count)
{
	long result = RECEIVING(front, sock, fd, FILE_CONNECTION,
				read_into(sock, fd, iov, (size_t)count, 0));
	struct large_read large;

	if (result == USE_KERNEL)
		result = look_at_fd(fd);
	if (result != USE_KERNEL || !is_watched(fd, SSIZE_MAX))
		return result;
	large_readv_begin(&large, fd, ANY_FILE, iov, (size_t)count);
	return large_read_finish(&large, READING(front, fd, large.iov, count,
						 PASS_ON(front, readv, fd, large.iov, count)));
}

EXPORT ssize_t readv(int fd, const struct iovec *iov, int count)
{
	return SERVED_OR(serve_readv(FRONT_LIBC, fd, iov, count), REAL(readv)(fd, iov, count));
}

INLINED long serve_pread64(enum front front, int fd, void *buffer, size_t length, off_t offset)
{
	long result = look_at_fd(fd);
	struct large_read large;

	if (result != USE_KERNEL || !is_large(length))
		return result;
	large_read_begin(&large, fd, ANY_FILE, IOV(buffer, length), 1, length);
	result = PASS_ON_AS(front, pread, SYS_pread64, fd, large.iov->iov_base, length, offset);
	return large_read_finish(&large, result);
}

EXPORT ssize_t pread(int fd, void *buffer, size_t length, off_t offset)
{
	return SERVED_OR(serve_pread64(FRONT_LIBC, fd, buffer, length, offset),
			 REAL(pread)(fd, buffer, length, offset));
}

INLINED long serve_preadv(enum front front, int fd, const struct iovec *iov, int count,
			  off_t offset)
{
	long result = look_at_fd(fd);
	struct large_read large;

	if (result != USE_KERNEL || !is_large(SSIZE_MAX))
		return result;
	large_readv_begin(&large, fd, ANY_FILE, iov, (size_t)count);
	return large_read_finish(&large, PASS_ON(front, preadv, fd, large.iov, count, offset));
}

EXPORT ssize_t preadv(int fd, const struct iovec *iov, int count, off_t offset)
{
	return SERVED_OR(serve_preadv(FRONT_LIBC, fd, iov, count, offset),
			 REAL(preadv)(fd, iov, count, offset));
}

INLINED long serve_preadv2(enum front front, int fd, const struct iovec *iov, int count,
			   off_t offset, int flags)
{
	long result = RECEIVING(front, sock, fd, kinds_for_v2(offset, flags),
				flags & ~RWF_NOWAIT ? sock_escape(sock, fd, REASON_call)
						    : read_into(sock, fd, iov, (size_t)count,
								flags ? MSG_DONTWAIT : 0));
	struct large_read large;

	if (offset == -1 && result == USE_KERNEL &&
	    (kinds_for_v2(offset, flags) || !file_peek(fd, FILE_CONNECTION)))
		connection_escape(fd, REASON_call);
	if (result == USE_KERNEL)
		result = look_at_fd(fd);
	if (result != USE_KERNEL || !is_large(SSIZE_MAX))
		return result;
	large_readv_begin(&large, fd, ANY_FILE, iov, (size_t)count);
	return large_read_finish(&large,
				 PASS_ON_V2(front, preadv2, fd, large.iov, count, offset, flags));
}

EXPORT ssize_t preadv2(int fd, const struct iovec *iov, int count, off_t offset, int flags)
{
	return SERVED_OR(serve_preadv2(FRONT_LIBC, fd, iov, count, offset, flags),
			 REAL(preadv2)(fd, iov, count, offset, flags));
}

ALIAS(pread64, pread);
ALIAS(preadv64, preadv);
ALIAS(preadv64v2, preadv2);

/* recvfrom(), and libc's recv() if @is_recv. The two differ only in where they are passed on. */
ALWAYS_INLINE long receive_from(enum front front, bool is_recv, int fd, void *buffer, size_t length,
				int flags, struct sockaddr *address, socklen_t *address_length)
{
	long result = RECEIVING(front, sock, fd, FILE_CONNECTION,
				with_no_name(receive_buffer(sock, fd, buffer, length, flags),
					     address, address_length));
	struct msghdr message = { .msg_name = address, .msg_namelen = 1, .msg_iovlen = 1 };
	struct large_read large;

	if (result != USE_KERNEL || !is_watched(fd, length))
		return result;
	large_read_begin(&large, fd, flags, IOV(buffer, length), !(flags & ~PLAIN_FLAGS), length);
	message.msg_iov = IOV(large.iov->iov_base, min_of(length, LONGEST_TRANSFER));
	result = RECEIVING_MESSAGE(
		front, fd, &message, flags,
		is_recv ? from_libc(REAL(recv)(fd, large.iov->iov_base, length, flags))
			: PASS_ON(front, recvfrom, fd, large.iov->iov_base, length, flags, address,
				  address_length));
	result = large_read_finish(&large, result);
	/* The length is cleared only if a direct connection has served the call. */
	return message.msg_namelen ? result : with_no_name(result, address, address_length);
}

INLINED long serve_recvfrom(enum front front, int fd, void *buffer, size_t length, int flags,
			    struct sockaddr *address, socklen_t *address_length)
{
	return receive_from(front, false, fd, buffer, length, flags, address, address_length);
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG address,
			socklen_t *address_length)
{
	return SERVED_OR(serve_recvfrom(FRONT_LIBC, fd, buffer, length, flags, address.__sockaddr__,
					address_length),
			 REAL(recvfrom)(fd, buffer, length, flags, address, address_length));
}

EXPORT ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
	return SERVED_OR(receive_from(FRONT_LIBC, true, fd, buffer, length, flags, NULL, NULL),
			 REAL(recv)(fd, buffer, length, flags));
}

static long tracked_recvmsg(enum front front, int fd, struct msghdr *message, int flags)
{
	return RECEIVING_MESSAGE(front, fd, message, flags,
				 PASS_ON(front, recvmsg, fd, message, flags));
}

/* tracked_recvmsg(), into @iov in place of the buffers that @message lists. */
static long kernel_recvmsg(enum front front, int fd, struct msghdr *message,
			   const struct iovec *iov, int flags)
{
	struct msghdr copy = *message;
	long result;

	copy.msg_iov = (struct iovec *)iov;
	result = tracked_recvmsg(front, fd, iov == message->msg_iov ? message : &copy, flags);
	if (iov != message->msg_iov) {
		copy.msg_iov = message->msg_iov;
		*message = copy;
	}
	return result;
}

INLINED long serve_recvmsg(enum front front, int fd, struct msghdr *message, int flags)
{
	long result = RECEIVING(front, sock, fd, FILE_CONNECTION,
				receive_message(sock, fd, message, flags));
	struct large_read large;

	if (result != USE_KERNEL || !message || !is_watched(fd, SSIZE_MAX))
		return result;
	if (flags & ~PLAIN_FLAGS)
		return tracked_recvmsg(front, fd, message, flags);
	if (elision_wants(SSIZE_MAX, input_size) && probe_can_write(message, sizeof(*message))) {
		large_readv_begin(&large, fd, flags, message->msg_iov, message->msg_iovlen);
		return large_read_finish(&large,
					 kernel_recvmsg(front, fd, message, large.iov, flags));
	}
	/* @message may be a wild pointer, so it is read only once the kernel has accepted it. */
	result = tracked_recvmsg(front, fd, message, flags);
	if (result > 0)
		watch_input(message->msg_iov, result, CALLER);
	return result;
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	return SERVED_OR(serve_recvmsg(FRONT_LIBC, fd, message, flags),
			 REAL(recvmsg)(fd, message, flags));
}

INLINED long serve_recvmmsg(enum front front, int fd, struct mmsghdr *messages, unsigned count,
			    int flags, struct timespec *timeout)
{
	long result = RECEIVING(front, sock, fd, FILE_CONNECTION,
				receive_messages(sock, fd, messages, count, flags, timeout));

	if (result == USE_KERNEL)
		connection_escape(fd, REASON_call);
	return result;
}

EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags,
		    struct timespec *timeout)
{
	return SERVED_OR(serve_recvmmsg(FRONT_LIBC, fd, messages, count, flags, timeout),
			 REAL(recvmmsg)(fd, messages, count, flags, timeout));
}

/* Programs built with _FORTIFY_SOURCE call these. @room is the buffer's real size. */

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
	if (length > room)
		__chk_fail();
	return read(fd, buffer, length);
}

EXPORT ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room)
{
	if (length > room)
		__chk_fail();
	return pread(fd, buffer, length, offset);
}

ALIAS(__pread64_chk, __pread_chk);

EXPORT ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags)
{
	if (length > room)
		__chk_fail();
	return recv(fd, buffer, length, flags);
}

EXPORT ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
			      __SOCKADDR_ARG address, socklen_t *address_length)
{
	if (length > room)
		__chk_fail();
	return recvfrom(fd, buffer, length, flags, address, address_length);
}
