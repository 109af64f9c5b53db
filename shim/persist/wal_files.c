/* The logged files of this process, and how each enters and leaves the log. */
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "shim/persist/board.h"
#include "shim/persist/state.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/report.h"

/*
 * Entering and leaving the log cost three syncs, which a stay of fewer than this many appends does
 * not earn back. Each such stay doubles the number of appends that then bypass the log.
 */
#define SHORT_STAY 16u
#define MOST_PENALTY 1024u

struct persistence persistence SPARSE;

static struct slab slab = { sizeof(struct wal_file) };

struct wal_file *wal_file_find(const struct stat *status)
{
	assert_holds(RANK_PROCESS);
	for (struct wal_file *wal_file = persistence.wal_files; wal_file;
	     wal_file = wal_file->next) {
		if (wal_file->device == status->st_dev && wal_file->inode == status->st_ino)
			return wal_file;
	}
	return NULL;
}

struct wal_file *wal_file_get(const struct stat *status, bool create)
{
	struct wal_file *wal_file;

	process_lock();
	wal_file = wal_file_find(status);
	if (!wal_file && create && (wal_file = slab_take(&slab))) {
		*wal_file = (struct wal_file){ .next = persistence.wal_files,
					       .device = status->st_dev,
					       .inode = status->st_ino,
					       .number = NOT_IN_LOG };
		persistence.wal_files = wal_file;
		atomic_store(&persistence.has_wal_files, true);
	}
	if (wal_file)
		wal_file->refs++;
	process_unlock();
	return wal_file;
}

static bool is_deleted(struct wal_file *wal_file)
{
	struct stat status = { 0 };

	return !sys(SYS_fstat, own_fd(&wal_file->own), &status) && !status.st_nlink;
}

/*
 * Also frees every file that has no references. One whose write-back fails stays on the list until
 * a later call succeeds.
 */
void wal_file_put(struct wal_file *put)
{
	process_lock();
	put->refs--;
	for (struct wal_file **link = &persistence.wal_files, *wal_file; (wal_file = *link);) {
		if (wal_file->refs || in_vfork_child() ||
		    (atomic_load(&wal_file->number) != NOT_IN_LOG &&
		     wal_file_leave(wal_file, is_deleted(wal_file) ? 0 : KEEPS_ALL))) {
			link = &wal_file->next;
			continue;
		}
		*link = wal_file->next;
		own_close(&wal_file->own);
		slab_return(&slab, wal_file);
	}
	atomic_store(&persistence.has_wal_files, persistence.wal_files != NULL);
	process_unlock();
}

bool file_size_is_limited(void)
{
	struct rlimit limit = { 0 };

	return sys(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) || limit.rlim_cur != RLIM_INFINITY;
}

/*
 * Whether recovery could open the file. The user's rights, or the file's mode, may have changed
 * since @fd was opened.
 */
static bool could_be_recovered(int fd)
{
	return sys(SYS_faccessat2, fd, "", R_OK | W_OK, AT_EMPTY_PATH | AT_EACCESS) != -EACCES;
}

static bool may_enter(struct wal_file *wal_file)
{
	if (wal_file->to_bypass) {
		wal_file->to_bypass--;
		return false;
	}
	return own_fd(&wal_file->own) >= 0 && !atomic_load(&persistence.failure) &&
	       atomic_load(&persistence.files_in_log) < WLOG_FILES && !file_size_is_limited() &&
	       could_be_recovered(own_fd(&wal_file->own));
}

static void note_entry(struct wal_file *wal_file, unsigned number)
{
	struct board_entry *board_entry = &the_board->files[number];
	const struct wlog *log = &persistence.log;

	persistence.by_number[number] = wal_file;
	atomic_fetch_add(&persistence.files_in_log, 1);
	atomic_store(&wal_file->number, (int)number);
	wal_file->appends = 0;
	atomic_store(&board_entry->wanted, false);
	atomic_store(&board_entry->device, wal_file->device);
	atomic_store(&board_entry->inode, wal_file->inode);
	log_at(LOG_INFO, "logging appends to %s",
	       log->view.image->names[number][log->state.files[number].name].path);
}

/*
 * Whether another process has changed the file while it entered the log. That takes several syncs,
 * during which the board does not list the file yet.
 */
static bool has_changed_meanwhile(unsigned number)
{
	struct stat status = { 0 };

	return wlog_status(&persistence.log, number, &status) ||
	       (uint64_t)status.st_size != persistence.log.files[number].end;
}

bool wal_file_enter(struct wal_file *wal_file, bool appending)
{
	int number = atomic_load(&wal_file->number);

	assert_holds(RANK_WAL_APPEND);
	if (!atomic_load(&persistence.accepting) || wal_file->holds || wal_file->barred)
		return false;
	if (likely(number != NOT_IN_LOG)) {
		wal_file->barred = atomic_load(&persistence.log.files[number].disturbed);
		return !wal_file->barred && persistence.log.files[number].appending == appending;
	}
	if (!may_enter(wal_file))
		return false;
	write_back_lock();
	number = wlog_enter(&persistence.log, &wal_file->own.file.fd, appending);
	if (number >= 0)
		note_entry(wal_file, (unsigned)number);
	write_back_unlock();
	/*
	 * The error may come from an earlier write of the program. Barring the file lets the
	 * program's own fsync() report it.
	 */
	wal_file->barred = number < 0 && number != -EMFILE;
	if (wal_file->barred)
		log_at(LOG_ERROR, "not logging appends to a file: %s", strerrordesc_np(-number));
	if (number >= 0)
		wal_file->barred = has_changed_meanwhile((unsigned)number);
	return number >= 0 && !wal_file->barred;
}

void wal_file_hold(struct wal_file *wal_file)
{
	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	wal_file->holds++;
	mutex_unlock(&persistence.append_lock);
}

void wal_file_bar(struct wal_file *wal_file)
{
	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	wal_file->barred = true;
	mutex_unlock(&persistence.append_lock);
}

static uint64_t last_record(int number)
{
	return number == NOT_IN_LOG ? 0 : atomic_load(&persistence.log.files[number].last);
}

int wal_file_look(struct wal_file *wal_file)
{
	return write_back_show(last_record(atomic_load(&wal_file->number)))
		       ?: wal_client_prepare_file(wal_file, USE_LOOK);
}

int wal_file_write_back(struct wal_file *wal_file)
{
	return write_back_commit(last_record(atomic_load(&wal_file->number)));
}

/*
 * Whether a truncation to @kept bytes makes the file's records irrelevant. It must succeed even if
 * they cannot be written, since it is how a full disk is freed.
 */
static bool needs_no_records(int number, off_t kept)
{
	assert_holds(RANK_WAL_WRITE_BACK);
	assert_holds(RANK_WAL_APPEND);
	return (uint64_t)kept <= persistence.log.state.files[number].size;
}

/* @error is write-back's, and is returned if the file still has records that are needed. */
static int remove_from_log(struct wal_file *wal_file, int error, off_t kept)
{
	int number = atomic_load(&wal_file->number);
	bool written_back;

	assert_holds(RANK_WAL_APPEND);
	if (number == NOT_IN_LOG)
		return 0;
	write_back_lock();
	written_back = last_record(number) <= atomic_load(&persistence.log.tail);
	if (written_back || needs_no_records(number, kept)) {
		/*
		 * Forget a failure that no longer concerns any file, so that no later write reports
		 * it.
		 */
		if (!written_back || atomic_load(&persistence.files_in_log) == 1)
			atomic_store(&persistence.unreported, 0);
		/*
		 * If this fails, recovery will find no records for the file, or find the file
		 * changed.
		 */
		wlog_leave(&persistence.log, (unsigned)number);
		atomic_store(&the_board->files[number].inode, 0);
		atomic_store(&wal_file->number, NOT_IN_LOG);
		atomic_fetch_sub(&persistence.files_in_log, 1);
		persistence.by_number[number] = NULL;
		wal_file->penalty = wal_file->appends >= SHORT_STAY
					    ? 0
					    : min_of(2 * wal_file->penalty + 1, MOST_PENALTY);
		wal_file->to_bypass = wal_file->penalty / 2;
		error = 0;
	} else {
		error = error ?: -EIO;
	}
	write_back_unlock();
	return error;
}

int wal_file_leave(struct wal_file *wal_file, off_t kept)
{
	int error;

	if (atomic_load(&wal_file->number) == NOT_IN_LOG)
		return 0;
	/*
	 * Write most records back before taking the append lock, so that appends to other files can
	 * go on.
	 */
	error = wal_file_write_back(wal_file);
	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	error = remove_from_log(wal_file, error ?: wal_file_write_back(wal_file), kept);
	mutex_unlock(&persistence.append_lock);
	return error;
}

void wal_file_expel(unsigned number)
{
	struct wal_file *wal_file;

	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	wal_file = persistence.by_number[number];
	if (wal_file) {
		wal_file->barred = true;
		remove_from_log(wal_file, wal_file_write_back(wal_file), KEEPS_ALL);
	}
	mutex_unlock(&persistence.append_lock);
}

int wal_files_leave_all(void)
{
	int error = write_back_commit(atomic_load(&persistence.log.head)), left = 0;

	assert_holds(RANK_PROCESS);
	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	for (unsigned number = 0; number < WLOG_FILES; number++) {
		struct wal_file *wal_file = persistence.by_number[number];

		if (wal_file)
			left = remove_from_log(wal_file, error,
					       is_deleted(wal_file) ? 0 : KEEPS_ALL)
				       ?: left;
	}
	mutex_unlock(&persistence.append_lock);
	return left;
}
