/* File barriers, which make a logged file ready for a call that the kernel will serve. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/persist/state.h"

static void release_hold(struct wal_file *wal_file)
{
	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	wal_file->holds--;
	mutex_unlock(&persistence.append_lock);
}

/* Takes over the reference on @wal_file. */
static int make_ready(struct file_barrier *barrier, struct wal_file *wal_file, enum use use,
		      off_t kept)
{
	int error;

	if (use == USE_CHANGE)
		wal_file_hold(wal_file);
	else if (use == USE_MAP)
		wal_file_bar(wal_file);
	error = use == USE_LOOK ? wal_file_look(wal_file) : wal_file_leave(wal_file, kept) ?: wal_client_prepare_file(wal_file, use);
	*barrier = (struct file_barrier){ wal_file, use };
	if (error || use != USE_CHANGE)
		file_barrier_end(barrier);
	return error;
}

int persist_look(int fd)
{
	struct opening *opening = opening_enter(fd);
	int error = opening ? wal_file_look(opening->wal_file) : 0;

	opening_leave(opening);
	return error;
}

int file_barrier_begin(struct file_barrier *barrier, int fd, enum use use, off_t kept)
{
	struct opening *opening = opening_enter(fd);
	int error = 0;

	barrier->wal_file = NULL;
	if (opening) {
		atomic_fetch_add(&opening->wal_file->refs, 1);
		/*
		 * The kernel will refuse to truncate through a read-only descriptor, so no record
		 * may be dropped.
		 */
		error = make_ready(barrier, opening->wal_file, use,
				   is_writable(atomic_load(&opening->flags)) ? kept : KEEPS_ALL);
	}
	opening_leave(opening);
	return error;
}

/*
 * Handles a path in a process that does not own the log: the file may need recovery after a crash,
 * or be in another process's log.
 */
static int prepare_path(int directory, const char *path, int flags, const struct stat *status,
			enum use use)
{
	int fd = (int)sys(SYS_openat, directory, path,
			  O_PATH | O_CLOEXEC | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0));
	bool logged = fd >= 0 && name_is_logged(fd, path);

	if (fd >= 0)
		sys(SYS_close, fd);
	return logged ? wal_client_prepare_path(status, use) : 0;
}

int file_barrier_begin_path(struct file_barrier *barrier, int directory, const char *path,
			    int flags, enum use use, off_t kept)
{
	struct stat status = { 0 };
	struct wal_file *wal_file;
	bool is_client;
	int error = 0;

	barrier->wal_file = NULL;
	if (flags & AT_EMPTY_PATH && (!path || !*path))
		return file_barrier_begin(barrier, directory, use, kept);
	is_client = !is_owner() && wal_client_is_needed();
	if ((!is_client && !atomic_load(&persistence.has_wal_files)) ||
	    sys(SYS_newfstatat, directory, path, &status, flags & AT_SYMLINK_NOFOLLOW) ||
	    !S_ISREG(status.st_mode))
		return 0;
	call_enter();
	if (is_client)
		error = prepare_path(directory, path, flags, &status, use);
	wal_file = error ? NULL : wal_file_get(&status, false);
	if (wal_file && use == USE_CHANGE && kept != KEEPS_ALL &&
	    sys(SYS_faccessat2, directory, path, W_OK, AT_EACCESS))
		kept = KEEPS_ALL;
	if (wal_file)
		error = make_ready(barrier, wal_file, use, kept);
	call_leave();
	return error;
}

/*
 * A file with further links leaves the log first, since recovery could not find it by a name in
 * another directory.
 */
int file_barrier_begin_unlink(struct file_barrier *barrier, int directory, const char *path)
{
	struct stat status = { 0 };

	barrier->wal_file = NULL;
	if (!sys(SYS_newfstatat, directory, path, &status, AT_SYMLINK_NOFOLLOW) &&
	    status.st_nlink > 1)
		file_barrier_begin_path(barrier, directory, path, AT_SYMLINK_NOFOLLOW, USE_CHANGE,
					KEEPS_ALL);
	return 0;
}

void file_barrier_end(struct file_barrier *barrier)
{
	if (likely(!barrier->wal_file))
		return;
	call_enter();
	if (barrier->use == USE_CHANGE)
		release_hold(barrier->wal_file);
	wal_file_put(barrier->wal_file);
	barrier->wal_file = NULL;
	call_leave();
}

/* The log records each file's path, which renaming a directory changes too. */
static bool is_directory(int directory, const char *path)
{
	struct stat status = { 0 };

	return !sys(SYS_newfstatat, directory, path, &status, AT_SYMLINK_NOFOLLOW) &&
	       S_ISDIR(status.st_mode);
}

int persist_rename(int from_directory, const char *from, int to_directory, const char *to,
		   unsigned flags)
{
	struct file_barrier source, replaced;
	bool paused = is_directory(from_directory, from) ||
		      (flags & RENAME_EXCHANGE && is_directory(to_directory, to));
	int result;

	if (paused)
		persist_pause();
	result = file_barrier_begin_path(&source, from_directory, from, AT_SYMLINK_NOFOLLOW,
					 USE_CHANGE, KEEPS_ALL)
			 ?: file_barrier_begin_path(&replaced, to_directory, to,
						    AT_SYMLINK_NOFOLLOW, USE_CHANGE, KEEPS_ALL);
	if (!result) {
		result = (int)sys(SYS_renameat2, from_directory, from, to_directory, to, flags);
		file_barrier_end(&replaced);
	}
	file_barrier_end(&source);
	if (paused)
		persist_resume();
	return result;
}
