/*
 * One write of logged bytes to their file. A long one uses O_DIRECT: in the page cache, allocating
 * and later flushing the pages costs several times as much as the copy, and the bytes are rarely
 * read again.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "common/base/message.h"
#include "wlog/stretch.h"

#define SEGMENTS 128
/*
 * The longest write through the page cache. After one of this size the disk is started, so that it
 * works while the next is copied.
 */
#define CACHED_BYTES (2 * MIB)
#define LEAST_DIRECT (256 * KIB)

static long write_at_end(const struct wlog_file *file, const struct iovec *iov, size_t count)
{
	bool appends = file->appending && file->written == file->reached;

	return sys(SYS_pwritev2, load_relaxed(file->fd), iov, count, file->written, 0,
		   appends ? RWF_APPEND : 0);
}

static long write_cached(const struct wlog_file *file, struct stretch stretch)
{
	static struct iovec iov[SEGMENTS] SPARSE; /* under the write-back lock */
	size_t count = 0;
	long put;

	while (count < SEGMENTS && stretch_next(&stretch))
		iov[count++] =
			(struct iovec){ (void *)stretch.payload.bytes, stretch.payload.length };
	put = write_at_end(file, iov, count);
	if (put == CACHED_BYTES)
		sys(SYS_sync_file_range, load_relaxed(file->fd), file->written, put,
		    SYNC_FILE_RANGE_WRITE);
	return put ?: -EIO;
}

/*
 * Returns 0 for any failure, and turns O_DIRECT off for the file. The cached write that follows
 * shows whether the failure is real.
 */
static long write_direct(struct wlog_file *file, struct stretch stretch, uint8_t *staging)
{
	struct iovec whole = { staging, 0 };
	long put;

	for (; stretch_next(&stretch); whole.iov_len += stretch.payload.length)
		memcpy(staging + whole.iov_len, stretch.payload.bytes, stretch.payload.length);
	put = sys(SYS_fcntl, load_relaxed(file->fd), F_SETFL, O_DIRECT)
		      ?: write_at_end(file, &whole, 1);
	sys(SYS_fcntl, load_relaxed(file->fd), F_SETFL, 0);
	file->direct = put > 0;
	return max_of(put, 0);
}

static size_t length_of(struct stretch stretch)
{
	size_t length = 0;

	while (stretch_next(&stretch))
		length += stretch.payload.length;
	return length;
}

long wlog_write_batch(struct wlog *log, unsigned number, uint64_t end, bool for_reading)
{
	struct wlog_file *file = &log->files[number];
	size_t again = file->reached - file->written, lead = -file->written % PAGE_BYTES;
	size_t room = min_of(again ?: CACHED_BYTES, (size_t)CACHED_BYTES), length = 0;

	if (file->direct && log->staging && !again && !for_reading)
		length = length_of(stretch_of(log, number, end, WLOG_STAGING_BYTES));
	if (length >= LEAST_DIRECT && !lead)
		return write_direct(file,
				    stretch_of(log, number, end, length - length % PAGE_BYTES),
				    log->staging);
	return write_cached(file,
			    stretch_of(log, number, end, length >= LEAST_DIRECT ? lead : room));
}
