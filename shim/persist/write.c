/* write() and fsync() on logged files. */
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "shim/elide/elide.h"
#include "shim/persist/state.h"
#include "shim/persist/store.h"
#include "shim/runtime/report.h"

/* Linux's MAX_RW_COUNT. */
#define LONGEST_WRITE ((size_t)0x7ffff000)
/* A piece shorter than this is cheaper to copy than to keep its whole chunk for. */
#define SHORTEST_REFERENCE 512u

#define AT_OFFSET (-1)

struct request {
	int fd, flags;
	const struct iovec *iov;
	const struct piece *pieces; /* one for each of `iov`, or NULL */
	size_t count, length;
	off_t offset;  /* or AT_OFFSET for the description's own */
	bool reserved; /* the description's offset has been moved past `length` bytes at `offset` */

	/* What has not gone into a record yet. */
	size_t index, skip;
};

/*
 * The total length of @iov. Returns 0 for invalid arguments, which are left for the kernel to
 * refuse.
 */
static size_t length_of(const struct iovec *iov, int count)
{
	size_t length = 0;

	for (int i = 0; iov && count <= IOV_MAX && i < count; i++) {
		if (iov[i].iov_len > LONGEST_WRITE - length || (!iov[i].iov_base && iov[i].iov_len))
			return 0;
		length += iov[i].iov_len;
	}
	return length;
}

static void add_record(struct request *request, unsigned number, size_t room, size_t *added)
{
	/* Both under the append lock. */
	static struct wlog_part parts[WLOG_PIECES] SPARSE;
	static struct extent *extents[WLOG_PIECES] SPARSE;
	size_t count = 0, length = 0, referred = 0;

	do {
		const struct iovec *from = &request->iov[request->index];
		struct extent *extent =
			request->pieces ? request->pieces[request->index].extent : NULL;
		struct wlog_part part = { (const char *)from->iov_base + request->skip,
					  min_of(from->iov_len - request->skip, room - length),
					  WLOG_INLINE };

		if (extent && part.length >= SHORTEST_REFERENCE)
			part.offset = store_hold_piece(extent, part.bytes, part.length);
		extents[count] = part.offset == WLOG_INLINE ? NULL : extent;
		if (part.length)
			parts[count++] = part;
		referred += part.offset == WLOG_INLINE ? 0 : part.length;
		length += part.length;
		request->skip += part.length;
		if (request->skip == from->iov_len) {
			request->index++;
			request->skip = 0;
		}
	} while (count < WLOG_PIECES && length < room);
	wlog_append(&persistence.log, number, parts, count);
	for (size_t i = 0; i < count; i++) {
		if (extents[i])
			store_note_record(extents[i], parts[i].length);
	}
	write_back_thread_note_record(length);
	tally(log_records, 1);
	tally(log_bytes_referenced, referred);
	tally(log_bytes_copied, length - referred);
	*added += length;
}

/*
 * Returns the write-back error that the program's call should report, or 0. A failure is reported
 * once even if it has passed, and again for as long as it lasts.
 */
static int pending_write_back_error(void)
{
	int error = atomic_load(&persistence.unreported)
			    ? atomic_exchange(&persistence.unreported, 0)
			    : 0;

	if (likely(!atomic_load(&persistence.failure)) || error)
		return error;
	error = write_back_commit(atomic_load(&persistence.log.head));
	atomic_store(&persistence.unreported, 0);
	return error;
}

/*
 * Whether the write goes to the file's @end. A write at the shared file offset first reserves its
 * place with one lseek(), so that another process cannot be given the same place.
 */
static bool is_at_end(struct request *request, bool appending, uint64_t end)
{
	long after;

	if (appending)
		return true;
	if (request->offset != AT_OFFSET)
		return (uint64_t)request->offset == end;
	after = sys(SYS_lseek, request->fd, request->length, SEEK_CUR);
	request->reserved = after >= 0;
	if (request->reserved)
		request->offset = after - (off_t)request->length;
	return request->reserved && (uint64_t)request->offset == end;
}

/*
 * The file's size, by way of @fd. Returns -1 if @fd was closed past the hooks and is now another
 * file.
 */
static off_t size_through(int fd, const struct wal_file *wal_file)
{
	struct stat status = { 0 };

	return !sys(SYS_fstat, fd, &status) && status.st_ino == wal_file->inode &&
			       status.st_dev == wal_file->device
		       ? status.st_size
		       : -1;
}

/* Whether this write appends. A file does not enter the log for any other. */
static bool may_begin(const struct request *request, const struct wal_file *wal_file,
		      bool appending)
{
	off_t size = size_through(request->fd, wal_file);

	return size >= 0 &&
	       (appending ||
		size == (request->offset == AT_OFFSET ? sys(SYS_lseek, request->fd, 0, SEEK_CUR)
						      : request->offset));
}

/*
 * Returns whether @fd still refers to the file. Also bars the file if another process has changed
 * its size, since recovery would then refuse its records, and syncing the log would not sync that
 * change.
 */
static bool may_go_on(int fd, struct wal_file *wal_file)
{
	struct wlog *log = &persistence.log;
	const struct wlog_file *file = &log->files[atomic_load(&wal_file->number)];
	uint64_t unwritten =
		atomic_load(&file->last) > atomic_load(&log->shown) ? wlog_waiting(log) : 0;
	off_t size = size_through(fd, wal_file);

	assert_holds(RANK_WAL_APPEND);
	wal_file->barred |= size >= 0 && file->end - (uint64_t)size > unwritten;
	return size >= 0;
}

static ssize_t append(struct request *request, struct wal_file *wal_file, bool appending)
{
	struct wlog *log = &persistence.log;
	bool in_log = atomic_load(&wal_file->number) != NOT_IN_LOG;
	int error = in_log ? pending_write_back_error() : 0;
	size_t added = 0;
	unsigned number;

	assert_holds(RANK_WAL_APPEND);
	if (error)
		return error;
	if (!(in_log ? may_go_on(request->fd, wal_file)
		     : may_begin(request, wal_file, appending)) ||
	    !wal_file_enter(wal_file, appending))
		return USE_KERNEL;
	number = (unsigned)atomic_load(&wal_file->number);
	if (!is_at_end(request, appending, log->files[number].end))
		return USE_KERNEL;
	wal_file->appends += wal_file->appends < UINT32_MAX;
	while (added < request->length) {
		size_t room = min_of(request->length - added, wlog_longest(log));

		error = write_back_make_room(room);
		if (error)
			break;
		add_record(request, number, room, &added);
	}
	if (error && !added)
		atomic_store(&persistence.unreported, 0);
	if (added && appending && request->offset == AT_OFFSET)
		sys(SYS_lseek, request->fd, log->files[number].end, SEEK_SET);
	return added ? (ssize_t)added : error;
}

static int make_durable(void)
{
	struct wlog *log = &persistence.log;
	uint64_t head = atomic_load(&log->head);
	int error = 0;

	tally(log_syncs, 1);
	if (likely(atomic_load(&log->durable) >= head))
		return 0;
	mutex_lock(&persistence.sync_lock, RANK_WAL_SYNC);
	if (is_owner())
		error = wlog_sync(log, min_of(head, atomic_load(&log->head)));
	mutex_unlock(&persistence.sync_lock);
	/* If the log cannot be synced, syncing the files may still work. */
	return error ? write_back_commit(head) : 0;
}

static ssize_t write_to_log(struct request *request, struct opening *opening)
{
	int flags = atomic_load(&opening->flags);
	ssize_t result;

	if (!is_writable(flags) || flags & O_DIRECT ||
	    request->flags & ~(RWF_DSYNC | RWF_SYNC | RWF_APPEND) ||
	    request->offset > INT64_MAX - (off_t)request->length || in_vfork_child())
		return USE_KERNEL;
	claim_log();
	if (!atomic_load(&persistence.accepting))
		return USE_KERNEL;
	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	result =
		append(request, opening->wal_file, flags & O_APPEND || request->flags & RWF_APPEND);
	mutex_unlock(&persistence.append_lock);
	if (result > 0 && (flags & O_DSYNC || request->flags & (RWF_DSYNC | RWF_SYNC)))
		return make_durable() ?: result;
	return result;
}

static ssize_t write_past_log(const struct request *request)
{
	struct file_barrier barrier;
	ssize_t result = file_barrier_begin(&barrier, request->fd, USE_CHANGE, KEEPS_ALL);

	if (result)
		return result;
	result = sys(SYS_pwritev2, request->fd, request->iov, request->count, request->offset, 0,
		     request->flags);
	file_barrier_end(&barrier);
	tally(log_bytes_bypassed, (uint64_t)max_of(result, 0));
	return result;
}

static ssize_t write_anywhere(struct request *request)
{
	struct file *file = request->length ? file_get(request->fd, FILE_LOGGED) : NULL;
	ssize_t result = file ? write_to_log(request, as_opening(file)) : USE_KERNEL;

	if (result == USE_KERNEL)
		result = write_past_log(request);
	if (request->reserved && (size_t)max_of(result, 0) < request->length)
		sys(SYS_lseek, request->fd, max_of(result, 0) - (off_t)request->length, SEEK_CUR);
	if (file)
		file_put(file);
	return result;
}

ssize_t persist_write(int fd, const struct iovec *iov, int count, off_t offset, int flags)
{
	struct request request = { fd,	  flags, iov, NULL, (size_t)count, length_of(iov, count),
				   offset };
	struct opening *opening = as_opening(file_peek(fd, FILE_LOGGED));
	struct output output;
	bool lazy;
	ssize_t result;

	pthread_testcancel();
	/* Extents are not substituted under O_DIRECT, which depends on the buffer's alignment. */
	lazy = elision_runs() && request.length && opening && !(opening->flags & O_DIRECT) &&
	       output_begin(&output, -1, iov, (size_t)count);
	if (lazy) {
		request.iov = output.iov;
		request.pieces = output.pieces;
		request.count = output.count;
	}
	call_enter();
	result = write_anywhere(&request);
	call_leave();
	return lazy ? output_finish(&output, result) : result;
}

static bool has_only_records(int fd, struct wal_file *wal_file)
{
	bool only;

	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	only = atomic_load(&wal_file->number) != NOT_IN_LOG && may_go_on(fd, wal_file) &&
	       !wal_file->holds && !wal_file->barred;
	mutex_unlock(&persistence.append_lock);
	return only;
}

int persist_sync(int fd, long number)
{
	struct opening *opening;
	int result = USE_KERNEL;

	pthread_testcancel();
	opening = opening_enter(fd);
	if (opening && has_only_records(fd, opening->wal_file))
		result = pending_write_back_error() ?: make_durable();
	else if (opening)
		result = wal_file_look(opening->wal_file) ?: USE_KERNEL;
	opening_leave(opening);
	return result == USE_KERNEL ? (int)sys(number, fd) : result;
}
