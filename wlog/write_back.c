/* Write-back: moves the log's records into their files, and frees their space. */
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/message.h"
#include "wlog/files.h"
#include "wlog/wlog.h"

static bool is_ignored(const struct wlog *log, const struct wlog_record *record)
{
	return record->file == WLOG_PADDING || !log->state.files[record->file].used;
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

/*
 * Checks whether another process has appended to the file or truncated it. If so, a checkpoint
 * tells recovery at which offset the remaining records now belong.
 */
static int check_outside_writes(struct wlog *log, unsigned number)
{
	struct wlog_file *file = &log->files[number];
	struct stat status = { 0 };
	int fd = load_relaxed(file->fd), error = wlog_status(log, number, &status);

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

static int write_out(struct wlog *log, uint64_t position, uint64_t budget, bool for_reading)
{
	for (uint64_t spent = 0; load_relaxed(&log->shown) < position && spent < budget;) {
		const struct wlog_record *record =
			wlog_record_at(&log->view, load_relaxed(&log->shown));
		struct wlog_file *file;
		long put;

		if (is_ignored(log, record)) {
			log->shown_skip = 0;
			atomic_fetch_add(&log->shown, record->size);
			continue;
		}
		put = check_outside_writes(log, record->file)
			      ?: wlog_write_batch(log, record->file, position, for_reading);
		if (put < 0)
			return (int)put;
		file = &log->files[record->file];
		file->written += (uint64_t)put;
		file->reached = max_of(file->reached, file->written);
		advance(log, (size_t)put);
		spent += (uint64_t)put;
	}
	return 0;
}

int wlog_show(struct wlog *log, uint64_t position)
{
	return write_out(log, position, UINT64_MAX, true);
}

int wlog_write(struct wlog *log, uint64_t position, uint64_t budget)
{
	return write_out(log, position, budget, false);
}

/*
 * Goes back to the last checkpoint, to write everything again. After a failed sync the kernel may
 * drop the dirty pages, and the next sync would succeed without them.
 */
static void start_over(struct wlog *log)
{
	atomic_store(&log->shown, log->state.tail.position);
	log->shown_skip = log->state.tail.skip;
	for (unsigned number = 0; number < WLOG_FILES; number++)
		log->files[number].written = log->state.files[number].size;
}

/* Syncs the files that have been written to. It changes `state` only if all syncs succeed. */
static int sync_files(struct wlog *log, struct wlog_cursor shown)
{
	uint64_t recent[WLOG_FILES], synced = 0;

	for (unsigned number = 0; number < WLOG_FILES; number++) {
		const struct wlog_entry *entry = &log->state.files[number];
		const struct wlog_file *file = &log->files[number];
		struct stat status;
		int error;

		if (!entry->used || file->written == entry->size)
			continue;
		error = wlog_status(log, number, &status) ?: (int)sys(SYS_fdatasync, load_relaxed(file->fd))
				?: file_recent(load_relaxed(file->fd), file->written, log->view.seed,
					       &recent[number]);
		if (error)
			return error;
		synced |= bit_of(number);
	}
	log->state.tail = shown;
	for_each_bit(number, synced) {
		log->state.files[number].size = log->files[number].written;
		log->state.files[number].recent = recent[number];
	}
	/*
	 * wlog_track_path() may write a checkpoint, so the tail and the sizes must be consistent by
	 * now.
	 */
	for_each_bit(number, synced) {
		/*
		 * If this fails the old path stays in the log, from which recovery can still search
		 * for the file.
		 */
		if (wlog_track_path(log, (unsigned)number) < 0)
			atomic_store(&log->files[number].disturbed, true);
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
	atomic_fetch_add(&log->bytes_written_back, length);
	/* Hands the space back to the appending side. Pairs with the acquire in wlog_has_room(). */
	atomic_store(&log->tail, position);
}

int wlog_commit(struct wlog *log)
{
	struct wlog_cursor shown = { load_relaxed(&log->shown), log->shown_skip };
	int error;

	if (shown.position == load_relaxed(&log->tail) && shown.skip == log->state.tail.skip)
		return 0;
	error = sync_files(log, shown);
	if (error) {
		start_over(log);
		return error;
	}
	error = wlog_checkpoint(log);
	if (!error)
		free_space(log);
	return error;
}
