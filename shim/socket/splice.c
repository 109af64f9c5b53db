/* sendfile() and splice(). Bytes go straight between the file or pipe and the arena. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/single_threaded.h>
#include <sys/stat.h>

#include "shim/files/held.h"
#include "shim/runtime/cleanup.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/wait.h"

#define SMALL_FILE (4 * KIB)

struct file_transfer {
	struct transfer transfer;
	int fd;
	off_t *offset; /* or NULL for the file's own */
	bool is_pipe;
	struct file *held; /* from fd_hold(), if another thread could close `fd` during a wait */
	struct _pthread_cleanup_buffer cleanup;
};

static struct file_transfer *file_of(struct transfer *transfer)
{
	return container_of(transfer, struct file_transfer, transfer);
}

static void release_held(void *held)
{
	held_release(held);
}

/*
 * Keeps the file open in case another thread closes it while this call waits. A call that does not
 * wait needs no hold: a close during it might as well have come first.
 */
static void hold(struct file_transfer *file, bool may_wait)
{
	if (may_wait && !__libc_single_threaded && (file->held = fd_hold(file->fd)))
		_pthread_cleanup_push(&file->cleanup, release_held, file->held);
}

static void release_hold(struct file_transfer *file)
{
	if (file->held)
		_pthread_cleanup_pop(&file->cleanup, true);
}

/* Returns a descriptor of @file for one system call. It stays valid until unpin(). */
static int pin(struct file_transfer *file)
{
	return file->held ? held_pin(file->held) : file->fd;
}

/* Returns @result, which is that of the system call. */
static long unpin(struct file_transfer *file, long result)
{
	if (file->held)
		held_unpin(file->held);
	return result;
}

static int wait_for_pipe(struct file_transfer *pipe, bool sending, uint64_t deadline)
{
	short events = sending ? POLLIN : POLLOUT;

	return pipe->held ? wait_for_held(pipe->held, events, deadline)
			  : wait_for_fd(pipe->fd, events, deadline);
}

bool file_transfer_fd_was_closed(struct transfer *transfer)
{
	struct file *held = file_of(transfer)->held;

	return held && load_relaxed(&held->fd) < 0;
}

/*
 * How many bytes the writable @socket takes without blocking, given that a third of its buffer is
 * free. sendfile() and splice() cannot be told not to wait for room, and must not block while
 * signals are deferred.
 */
static size_t room_in_socket(int socket)
{
	socklen_t size = sizeof(int);
	int buffer = 0;

	sys(SYS_getsockopt, socket, SOL_SOCKET, SO_SNDBUF, &buffer, &size);
	return max_of((size_t)buffer / 4, KIB);
}

long file_transfer_in_kernel(struct transfer *transfer, int socket, int flags, bool sending)
{
	struct file_transfer *file = file_of(transfer);
	size_t length = sending ? min_of(transfer->left, room_in_socket(socket)) : transfer->left;
	long moved;
	int pipe;

	if (!file->is_pipe)
		return unpin(file, sys(SYS_sendfile, socket, pin(file), file->offset, length));
	pipe = pin(file);
	moved = unpin(file,
		      sys(SYS_splice, sending ? pipe : socket, NULL, sending ? socket : pipe, NULL,
			  length, SPLICE_F_NONBLOCK | (flags & MSG_MORE ? SPLICE_F_MORE : 0)));
	/* Another user of the pipe has emptied or filled it since we looked. */
	return moved == -EAGAIN && !wait_for_pipe(file, sending, 0) ? RESTART_CALL : moved;
}

static ssize_t read_file(struct transfer *transfer, uint8_t *bytes, size_t length)
{
	struct file_transfer *file = file_of(transfer);
	int fd = pin(file);
	long got = unpin(file, file->offset ? sys(SYS_pread64, fd, bytes, length, *file->offset)
					    : sys(SYS_read, fd, bytes, length));

	if (file->offset && got > 0)
		*file->offset += got;
	return got;
}

/* Returns the file's status flags and fills in @status. Fails if @fd is not open for @access. */
static int open_flags(int fd, int access, struct stat *status)
{
	int flags = (int)sys(SYS_fcntl, fd, F_GETFL);

	if (flags < 0 || flags & O_PATH || ((flags & O_ACCMODE) != access && !(flags & O_RDWR)))
		return -EBADF;
	return (int)sys(SYS_fstat, fd, status) ?: flags;
}

/*
 * Sends a small range of a file that is in the page cache, or returns 0 having sent nothing.
 * send_any_file() makes three system calls, which are a third of what a small page costs a web
 * server. A whole read that did not have to wait makes the other two needless.
 */
NOINLINE static ssize_t send_cached(struct sock *sock, int fd, int file, off_t *offset,
				    size_t count)
{
	static _Atomic bool unsupported;
	/* Too large for a small stack. A thread that finds it in use takes the usual way. */
	static uint8_t bytes[SMALL_FILE] SPARSE;
	static atomic_flag in_use;
	const struct iovec buffer = { bytes, count };
	struct transfer from = { .iov = &buffer, .left = count };
	ssize_t result;

	if (load_relaxed(&unsupported) || atomic_flag_test_and_set(&in_use))
		return 0;
	result = sys(SYS_preadv2, file, &buffer, 1, *offset, 0, RWF_NOWAIT);
	if (result == -EOPNOTSUPP)
		store_relaxed(&unsupported, true);
	result = result == (ssize_t)count ? sock_send(sock, fd, &from, 0) : 0;
	atomic_flag_clear_explicit(&in_use, memory_order_release);
	*offset += max_of(result, 0);
	return result;
}

static ssize_t send_any_file(struct sock *sock, int fd, int file, off_t *offset, size_t count)
{
	struct file_transfer from = { { .move = read_file }, file, offset };
	struct stat status = { 0 };
	int flags = open_flags(file, O_RDONLY, &status);
	off_t position;
	ssize_t result;

	if (flags < 0)
		return flags;
	if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))
		return offset ? -ESPIPE : -EINVAL;
	if (S_ISDIR(status.st_mode) || (ssize_t)count < 0 || (offset && *offset < 0))
		return -EINVAL;
	if (!S_ISREG(status.st_mode) || flags & O_DIRECT)
		return sock_escape(sock, fd, REASON_call);

	/* At the end of the file, sendfile() returns 0 whatever the state of the socket. */
	position = offset ? *offset : sys(SYS_lseek, file, 0, SEEK_CUR);
	if (status.st_size)
		count = min_of(count, (size_t)max_of(status.st_size - position, 0));
	from.transfer.left = min_of(count, LONGEST_TRANSFER);
	if (!count)
		return 0;
	hold(&from, sock_may_block(sock, 0));
	result = sock_send(sock, fd, &from.transfer, 0);
	release_hold(&from);
	return result;
}

ssize_t sock_send_file(struct sock *sock, int fd, int file, off_t *offset, size_t count)
{
	/* The short cut does not hold the file, so it is only for a call that will not wait. */
	bool is_small = offset && *offset >= 0 && count && count <= SMALL_FILE &&
			(!sock_may_block(sock, 0) || endpoint_events(sock->endpoint, POLLOUT));

	return (is_small ? send_cached(sock, fd, file, offset, count) : 0)
		       ?: send_any_file(sock, fd, file, offset, count);
}

/* vmsplice() copies out of a pipe, and unlike read() it can be told not to wait. */
static ssize_t read_pipe(struct transfer *transfer, uint8_t *bytes, size_t length)
{
	struct file_transfer *pipe = file_of(transfer);
	const struct iovec to = { bytes, length };

	return unpin(pipe, sys(SYS_vmsplice, pin(pipe), &to, 1, SPLICE_F_NONBLOCK));
}

static ssize_t write_pipe(struct transfer *transfer, uint8_t *bytes, size_t length)
{
	struct file_transfer *pipe = file_of(transfer);

	return unpin(pipe, sys(SYS_write, pin(pipe), bytes, length));
}

static size_t bytes_in(struct file_transfer *pipe)
{
	int count = 0;

	unpin(pipe, sys(SYS_ioctl, pin(pipe), FIONREAD, &count));
	return (size_t)count;
}

/*
 * How many bytes a writable pipe takes without blocking. Unless it is empty, only one of its slots
 * is sure to be free.
 */
static size_t room_in(struct file_transfer *pipe, int pipe_flags)
{
	long size;

	if (pipe_flags & O_NONBLOCK)
		return LONGEST_TRANSFER;
	if (bytes_in(pipe))
		return PIPE_BUF;
	size = unpin(pipe, sys(SYS_fcntl, pin(pipe), F_GETPIPE_SZ));
	return (size_t)max_of(size, 0);
}

/* In these two, @ready is the pipe's poll events. */
static ssize_t splice_to_socket(struct sock *sock, int fd, struct file_transfer *pipe, int ready,
				size_t count, unsigned flags)
{
	pipe->transfer.left = min_of(count, bytes_in(pipe));
	if (!pipe->transfer.left)
		return ready & POLLHUP ? 0 : RESTART_CALL;
	return sock_send(sock, fd, &pipe->transfer, flags & SPLICE_F_MORE ? MSG_MORE : 0);
}

static ssize_t splice_from_socket(struct sock *sock, int fd, struct file_transfer *pipe, int ready,
				  size_t count, int pipe_flags)
{
	if (ready & POLLERR) {
		signals_raise_pipe();
		return -EPIPE;
	}
	pipe->transfer.left = min_of(count, room_in(pipe, pipe_flags));
	return sock_receive(sock, fd, &pipe->transfer, 0);
}

ssize_t sock_splice(struct sock *sock, int fd, int pipe, bool sending, size_t count, unsigned flags)
{
	struct file_transfer other = { { .move = sending ? read_pipe : write_pipe },
				       pipe,
				       .is_pipe = true };
	struct stat status = { 0 };
	int pipe_flags = open_flags(pipe, sending ? O_RDONLY : O_WRONLY, &status), ready;
	/* The socket's own O_NONBLOCK counts for the pipe too, unless that is the source. */
	bool may_wait = !(flags & SPLICE_F_NONBLOCK) && !(pipe_flags & O_NONBLOCK) &&
			(sending || sock_may_block(sock, 0));
	ssize_t result;

	if (pipe_flags < 0 || !S_ISFIFO(status.st_mode))
		return pipe_flags < 0 ? pipe_flags : -EINVAL;
	/* vmsplice() would write to a pipe that is open for both reading and writing. */
	if (sending && pipe_flags & O_RDWR)
		return sock_escape(sock, fd, REASON_call);
	hold(&other, may_wait || sock_may_block(sock, 0));
	ready = wait_for_pipe(&other, sending, may_wait ? NEVER : 0);
	if (ready <= 0)
		result = ready ? call_interruption(false) : -EAGAIN;
	else if (ready & POLLNVAL)
		result = -EBADF;
	else if (sending)
		result = splice_to_socket(sock, fd, &other, ready, count, flags);
	else
		result = splice_from_socket(sock, fd, &other, ready, count, pipe_flags);
	release_hold(&other);
	return result;
}
