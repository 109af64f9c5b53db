/* Gives a write the extents behind lazy pages, in place of the pages. It stays one system call. */
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "shim/elide/extent_pool.h"
#include "shim/elide/index.h"
#include "shim/elide/pieces.h"
#include "shim/files/stored.h"
#include "shim/runtime/cleanup.h"

/* A first guess at the number of pieces, so that most lists are small allocations. */
#define BYTES_PER_PIECE (8 * KIB)

/*
 * Whether a write to @fd may be split into segments. Devices, and files such as those in /proc,
 * take each segment as a write of its own.
 */
static bool takes_segments(int fd)
{
	struct stat status;

	if (fd < 0 || file_peek(fd, FILE_SOCKET | FILE_TRACKED))
		return true;
	if (sys(SYS_fstat, fd, &status))
		return false;
	return S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode) ||
	       (S_ISREG(status.st_mode) && !(sys(SYS_fcntl, fd, F_GETFL) & O_DIRECT) &&
		fd_is_stored(fd));
}

static void release(void *argument)
{
	struct output *output = argument;

	call_enter();
	pieces_release(output->pieces, output->count);
	index_lock();
	extent_pool_return(output->pieces, output->list_bytes, 0);
	index_unlock();
	call_leave();
}

/* How many pieces to make room for, or 0 if no page is lazy or the kernel will refuse the call. */
static size_t room_for(const struct iovec *iov, size_t count)
{
	size_t lazy = 0;

	for (size_t i = 0; i < count; i++) {
		uintptr_t start = (uintptr_t)iov[i].iov_base;

		if (iov[i].iov_len >= ADDRESS_END)
			return 0;
		if (pages_any(PAGE_LAZY, start, start + iov[i].iov_len))
			lazy += iov[i].iov_len;
	}
	return lazy ? min_of(count + PIECES / 2 + lazy / BYTES_PER_PIECE, (size_t)IOV_MAX) : 0;
}

bool output_begin(struct output *output, int fd, const struct iovec *iov, size_t count)
{
	size_t room = iov && count <= IOV_MAX && may_elide() ? room_for(iov, count) : 0;

	if (likely(!room) || !takes_segments(fd))
		return false;
	call_enter();
	output->list_bytes = room * (sizeof(struct piece) + sizeof(struct iovec));
	index_lock();
	output->pieces = extent_pool_take(output->list_bytes);
	index_unlock();
	if (output->pieces) {
		output->iov = (struct iovec *)(output->pieces + room);
		output->count = 0;
		for (size_t i = 0; i < count; i++)
			output->count += pieces_gather(output->pieces + output->count,
						       room - output->count - (count - i - 1),
						       (uintptr_t)iov[i].iov_base, iov[i].iov_len);
		for (size_t i = 0; i < output->count; i++)
			output->iov[i] = (struct iovec){ (void *)output->pieces[i].bytes,
							 output->pieces[i].length };
		_pthread_cleanup_push(&output->cleanup, release, output);
	}
	call_leave();
	return output->pieces;
}

/*
 * Credits the sent bytes of borrowed chunks to the sites that read them. They are sent by
 * reference, which may go on saving copies long after the last read.
 */
static void credit_borrowers(const struct output *output, size_t sent)
{
	for (size_t i = 0, length; i < output->count && sent; i++, sent -= length) {
		const struct extent *extent = output->pieces[i].extent;

		length = min_of(sent, output->pieces[i].length);
		if (extent && !extent->bytes)
			policy_gain(extent->origin, length);
	}
}

ssize_t output_finish(struct output *output, ssize_t result)
{
	call_enter();
	credit_borrowers(output, (size_t)max_of(result, 0));
	_pthread_cleanup_pop(&output->cleanup, true);
	call_leave();
	return result;
}
