/* The program's side of one send or receive: its buffers, and how far the call has got. */
#ifndef ACCEL_SHIM_TRANSFER_H
#define ACCEL_SHIM_TRANSFER_H

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/uio.h>

#include "shim/elide/borrow.h"

/* Linux moves no more in one call. */
#define LONGEST_TRANSFER ((size_t)INT_MAX & ~(size_t)(PAGE_BYTES - 1))

struct sock;

struct transfer {
	const struct iovec *iov;
	size_t skip; /* bytes of iov[0] that have been dealt with */
	size_t left, done;

	/*
	 * For sendfile() and splice(), in place of `iov`: moves bytes between the arena and the
	 * file or pipe. Returns how many, or a negative errno.
	 */
	ssize_t (*move)(struct transfer *transfer, uint8_t *bytes, size_t length);
	bool stopped; /* a copy came up short, so the call must end */
	/* A negative errno, which the call returns if it has moved nothing; or 0. */
	int error;
};

/* Returns 0 or a negative errno. NULL is the only bad address that it detects. */
static inline int transfer_init(struct transfer *transfer, const struct iovec *iov, size_t count)
{
	bool faulty = false;

	*transfer = (struct transfer){ .iov = iov };
	if (unlikely(count > IOV_MAX || (count && !iov)))
		return count > IOV_MAX ? -EINVAL : -EFAULT;
	for (size_t i = 0; i < count; i++) {
		if (unlikely(iov[i].iov_len > SSIZE_MAX))
			return -EINVAL;
		faulty |= !iov[i].iov_base && iov[i].iov_len;
		if (likely(!faulty))
			transfer->left = min_of(transfer->left + iov[i].iov_len, LONGEST_TRANSFER);
	}
	/* As on Linux, EFAULT is reported only if the call gets as far as copying. */
	transfer->error = faulty && !transfer->left ? -EFAULT : 0;
	return 0;
}

/*
 * Returns the next contiguous range of the buffers and advances past it. *@length, which must not
 * exceed `left`, is cut down to the range's length.
 */
static inline uint8_t *transfer_next(struct transfer *transfer, size_t *length)
{
	uint8_t *range;

	while (transfer->skip == transfer->iov->iov_len) {
		transfer->iov++;
		transfer->skip = 0;
	}
	range = (uint8_t *)transfer->iov->iov_base + transfer->skip;
	*length = min_of(*length, transfer->iov->iov_len - transfer->skip);
	transfer->skip += *length;
	return range;
}

static inline void transfer_count(struct transfer *transfer, size_t length)
{
	transfer->left -= length;
	transfer->done += length;
}

/*
 * Copies between the arena's @bytes and the program's buffers, and returns how many. If there is an
 * @intake, the bytes go to that, which may elide the copy (elide/borrow.h).
 */
static inline size_t transfer_copy(struct transfer *transfer, uint8_t *bytes, size_t length,
				   bool sending, struct intake *intake)
{
	if (unlikely(transfer->move)) {
		ssize_t moved = transfer->move(transfer, bytes, length);

		transfer->stopped = moved != (ssize_t)length;
		transfer->error = (int)min_of(moved, 0);
		length = (size_t)max_of(moved, 0);
	} else {
		for (size_t at = 0, part; at < length; at += part) {
			uint8_t *range;

			part = length - at;
			range = transfer_next(transfer, &part);
			if (intake)
				intake_add(intake, range, bytes + at, part);
			else
				memcpy(sending ? bytes + at : range, sending ? range : bytes + at,
				       part);
		}
	}
	transfer_count(transfer, length);
	return length;
}

/* The call's result: the bytes moved if there are any, and only otherwise the error. */
static inline ssize_t transfer_result(const struct transfer *transfer, ssize_t otherwise)
{
	return transfer->done ? (ssize_t)transfer->done : otherwise;
}

/*
 * Finishes in the kernel a call whose connection was handed back half-way. A blocking call goes on
 * until @wanted bytes are done in all. Returns USE_KERNEL if the call can simply be made again.
 */
ssize_t transfer_finish_in_kernel(struct transfer *transfer, struct sock *sock, int fd,
				  size_t wanted, int flags, bool sending, uint64_t deadline);

/* Whether this kernel's sockets accept RWF_NOWAIT. Those of Linux 6.1 do not. */
bool sockets_take_nowait(void);

#endif
