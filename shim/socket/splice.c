/* sendfile() and splice(). Bytes go straight between the file or pipe and the arena. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "shim/socket/readiness.h"
#include "shim/wait/wait.h"

#define SMALL_FILE (4 * KIB)

struct file_transfer {
	struct transfer transfer;
	int fd;
	off_t *offset; /* or NULL for the file's own */
};

static struct file_transfer *file_of(struct transfer *transfer)
{
	return container_of(transfer, struct file_transfer, transfer);
}

static ssize_t read_file(struct transfer *transfer, uint8_t *bytes, size_t length)
{
	struct file_transfer *file = file_of(transfer);
	long got = file->offset ? sys(SYS_pread64, file->fd, bytes, length, *file->offset)
				: sys(SYS_read, file->fd, bytes, length);

	if (file->offset && got > 0)
		*file->offset += got;
	return got;
}

/* Returns a negative errno if @fd is not open for @access. */
static int open_flags(int fd, int access, struct stat *status)
{
	int flags = (int)sys(SYS_fcntl, fd, F_GETFL);

	if (flags < 0 || flags & O_PATH || ((flags & O_ACCMODE) != access && !(flags & O_RDWR)))
		return -EBADF;
	return (int)sys(SYS_fstat, fd, status) ?: flags;
}

/*
 * Three system calls are a third of what a small page costs a web server. A read that is whole, and
 * did not have to wait, makes the other two needless. Returns 0 if it was not.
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

	if (flags < 0)
		return flags;
	if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))
		return offset ? -ESPIPE : -EINVAL;
	if (S_ISDIR(status.st_mode) || (ssize_t)count < 0 || (offset && *offset < 0))
		return -EINVAL;
	if (!S_ISREG(status.st_mode) || flags & O_DIRECT)
		return sock_escape(sock, fd, REASON_call);

	/* At the end of the file it returns 0, whatever the state of the socket. */
	position = offset ? *offset : sys(SYS_lseek, file, 0, SEEK_CUR);
	if (status.st_size)
		count = min_of(count, (size_t)max_of(status.st_size - position, 0));
	from.transfer.left = min_of(count, LONGEST_TRANSFER);
	return count ? sock_send(sock, fd, &from.transfer, 0) : 0;
}

ssize_t sock_send_file(struct sock *sock, int fd, int file, off_t *offset, size_t count)
{
	bool is_small = offset && *offset >= 0 && count && count <= SMALL_FILE;

	return (is_small ? send_cached(sock, fd, file, offset, count) : 0)
		       ?: send_any_file(sock, fd, file, offset, count);
}

/* This copies out of a pipe, and unlike read() it can be told not to wait. */
static ssize_t read_pipe(struct transfer *transfer, uint8_t *bytes, size_t length)
{
	const struct iovec to = { bytes, length };

	return sys(SYS_vmsplice, file_of(transfer)->fd, &to, 1, SPLICE_F_NONBLOCK);
}

static ssize_t write_pipe(struct transfer *transfer, uint8_t *bytes, size_t length)
{
	return sys(SYS_write, file_of(transfer)->fd, bytes, length);
}

static size_t bytes_in(int pipe)
{
	int count = 0;

	sys(SYS_ioctl, pipe, FIONREAD, &count);
	return (size_t)count;
}

/* What a writable pipe takes without blocking. Its slots may be partly used. */
static size_t room_in(int pipe, int pipe_flags)
{
	if (pipe_flags & O_NONBLOCK)
		return LONGEST_TRANSFER;
	return bytes_in(pipe) ? PIPE_BUF : (size_t)max_of(sys(SYS_fcntl, pipe, F_GETPIPE_SZ), 0);
}

ssize_t sock_splice(struct sock *sock, int fd, int pipe, bool sending, size_t count, unsigned flags)
{
	struct file_transfer other = { { .move = sending ? read_pipe : write_pipe }, pipe };
	struct stat status = { 0 };
	int pipe_flags = open_flags(pipe, sending ? O_RDONLY : O_WRONLY, &status), ready;
	/* The socket's own O_NONBLOCK counts for the pipe too, unless that is the source. */
	bool may_wait = !(flags & SPLICE_F_NONBLOCK) && !(pipe_flags & O_NONBLOCK) &&
			(sending || sock_may_block(sock, 0));

	if (pipe_flags < 0 || !S_ISFIFO(status.st_mode))
		return pipe_flags < 0 ? pipe_flags : -EINVAL;
	/* vmsplice() would write to one that is open for both. */
	if (sending && pipe_flags & O_RDWR)
		return sock_escape(sock, fd, REASON_call);
	ready = wait_for_fd(pipe, sending ? POLLIN : POLLOUT, may_wait ? NEVER : 0);
	if (ready <= 0)
		return ready ? call_interruption(false) : -EAGAIN;
	if (sending) {
		other.transfer.left = min_of(count, bytes_in(pipe));
		if (!other.transfer.left)
			return ready & POLLHUP ? 0 : RESTART_CALL;
		return sock_send(sock, fd, &other.transfer, flags & SPLICE_F_MORE ? MSG_MORE : 0);
	}
	if (ready & POLLERR) {
		signals_raise_pipe();
		return -EPIPE;
	}
	other.transfer.left = min_of(count, room_in(pipe, pipe_flags));
	return sock_receive(sock, fd, &other.transfer, 0);
}
