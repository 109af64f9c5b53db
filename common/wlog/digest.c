/* Moves records into their files. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "common/message.h"
#include "common/wlog/files.h"
#include "common/wlog/wlog.h"

#define BATCH_SEGMENTS 128
/* After this many the disk is set going, and works while the next are copied. */
#define BATCH_BYTES (2 * MIB)

struct batch {
	struct iovec iov[BATCH_SEGMENTS];
	size_t count, length;
};

static bool is_void(const struct wlog *log, const struct wlog_record *record)
{
	return record->file == WLOG_PADDING || !log->state.files[record->file].used;
}

/* What follows `shown` for one file, up to @room bytes. */
static void gather(struct wlog *log, struct batch *batch, unsigned file, uint64_t end, size_t room)
{
	uint64_t position = load_relaxed(&log->shown), skip = log->shown_skip;

	batch->count = batch->length = 0;
	for (const struct wlog_record *record; position < end; position += record->size, skip = 0) {
		struct wlog_payload payload;

		record = wlog_record_at(&log->view, position);
		if (record->file != file)
			return;
		for (payload = wlog_payload_of(&log->view, record, skip);
		     wlog_payload_next(&payload);) {
			size_t length = min_of(payload.length, room - batch->length);

			batch->iov[batch->count++] =
				(struct iovec){ (void *)payload.bytes, length };
			batch->length += length;
			if (batch->count == BATCH_SEGMENTS || batch->length == room)
				return;
		}
	}
}

static void advance(struct wlog *log, size_t length)
{
	log->shown_skip += length;
	while (log->shown_skip) {
		const struct wlog_record *record =
			wlog_record_at(&log->view, load_relaxed(&log->shown));

		if (log->shown_skip < record->length)
			break;
		log->shown_skip -= record->length;
		atomic_fetch_add(&log->shown, record->size);
	}
}

static int note_size(struct wlog *log, unsigned number)
{
	struct wlog_entry *entry = &log->state.files[number];
	const struct wlog_file *file = &log->files[number];
	int error =
		file_recent(load_relaxed(file->fd), file->written, log->view.seed, &entry->recent);

	if (!error)
		entry->size = file->written;
	return error;
}

/* Another process may have appended, or truncated. Recovery must learn where the rest will go. */
static int mind_others(struct wlog *log, unsigned number)
{
	struct wlog_file *file = &log->files[number];
	struct stat status = { 0 };
	int fd = load_relaxed(file->fd), error = (int)sys(SYS_fstat, fd, &status);

	if (error || (uint64_t)status.st_size == file->reached)
		return error;
	atomic_store(&file->disturbed, true);
	if (!file->appending)
		return 0;
	error = wlog_commit(log) ?: (int)sys(SYS_fdatasync, fd);
	if (error)
		return error;
	file->written = file->reached = (uint64_t)status.st_size;
	return note_size(log, number) ?: wlog_checkpoint(log);
}

/* Returns how many bytes it has written, or a negative errno. */
static long write_batch(struct wlog *log, unsigned number, uint64_t end)
{
	struct wlog_file *file = &log->files[number];
	long put = mind_others(log, number);
	uint64_t again = file->reached - file->written;
	int fd = load_relaxed(file->fd);
	struct batch batch;

	if (put)
		return put;
	gather(log, &batch, number, end, min_of(again ?: BATCH_BYTES, (uint64_t)BATCH_BYTES));
	put = sys(SYS_pwritev2, fd, batch.iov, batch.count, file->written, 0,
		  file->appending && !again ? RWF_APPEND : 0);
	if (put <= 0)
		return put ?: -EIO;
	if ((size_t)put == BATCH_BYTES)
		sys(SYS_sync_file_range, fd, file->written, put, SYNC_FILE_RANGE_WRITE);
	file->written += (uint64_t)put;
	file->reached = max_of(file->reached, file->written);
	advance(log, (size_t)put);
	return put;
}

int wlog_show(struct wlog *log, uint64_t position, uint64_t budget)
{
	for (uint64_t spent = 0; load_relaxed(&log->shown) < position && spent < budget;) {
		const struct wlog_record *record =
			wlog_record_at(&log->view, load_relaxed(&log->shown));
		long put;

		if (is_void(log, record)) {
			log->shown_skip = 0;
			atomic_fetch_add(&log->shown, record->size);
			continue;
		}
		put = write_batch(log, record->file, position);
		if (put < 0)
			return (int)put;
		spent += (uint64_t)put;
	}
	return 0;
}

/* After a failed sync the kernel may forget the pages, and the next would succeed without them. */
static void start_over(struct wlog *log)
{
	atomic_store(&log->shown, log->state.tail.position);
	log->shown_skip = log->state.tail.skip;
	for (unsigned number = 0; number < WLOG_FILES; number++)
		log->files[number].written = log->state.files[number].size;
}

/* Changes `state` only if all goes well. */
static int sync_files(struct wlog *log)
{
	uint64_t recent[WLOG_FILES], synced = 0;

	for (unsigned number = 0; number < WLOG_FILES; number++) {
		const struct wlog_entry *entry = &log->state.files[number];
		const struct wlog_file *file = &log->files[number];
		int error;

		if (!entry->used || file->written == entry->size)
			continue;
		error = (int)sys(SYS_fdatasync, load_relaxed(file->fd))
				?: file_recent(load_relaxed(file->fd), file->written,
					       log->view.seed, &recent[number]);
		if (error)
			return error;
		synced |= bit_of(number);
	}
	for_each_bit(number, synced) {
		log->state.files[number].size = log->files[number].written;
		log->state.files[number].recent = recent[number];
		/* With the old name, recovery can still look for it. */
		wlog_follow(log, (unsigned)number);
	}
	return 0;
}

static void free_space(struct wlog *log)
{
	uint64_t position = load_relaxed(&log->tail), length = 0;

	while (position < log->state.tail.position) {
		const struct wlog_record *record = wlog_record_at(&log->view, position);

		for (size_t i = 0; i < record->count; i++) {
			if (record->pieces[i].offset != WLOG_INLINE)
				log->release(record->pieces[i].offset);
		}
		length += record->length;
		position += record->size;
	}
	atomic_fetch_add(&log->bytes_digested, length);
	/* We have finished reading. Pairs with the acquire in wlog_has_room(). */
	atomic_store(&log->tail, position);
}

int wlog_commit(struct wlog *log)
{
	struct wlog_cursor shown = { load_relaxed(&log->shown), log->shown_skip };
	int error;

	if (shown.position == load_relaxed(&log->tail) && shown.skip == log->state.tail.skip)
		return 0;
	error = sync_files(log);
	if (error) {
		start_over(log);
		return error;
	}
	log->state.tail = shown;
	error = wlog_checkpoint(log);
	if (!error)
		free_space(log);
	return error;
}
