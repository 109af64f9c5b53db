/* Checkpoints, which say which files are logged and where the records begin. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/message.h"
#include "wlog/files.h"
#include "wlog/wlog.h"

static int store(struct wlog *log, void *to, const void *from, size_t length)
{
	int error = 0;

	memcpy(to, from, length);
	if (log->medium.is_pmem) {
		log->medium.flush(to, length);
		log->medium.drain();
	} else if ((error = log->medium.msync(to, length))) {
		atomic_store(&log->unreliable, true);
	}
	return error;
}

/*
 * Both copies get the same checkpoint. If they alternated, damage to the newer one would bring back
 * an older tail, whose records have been overwritten.
 */
int wlog_checkpoint(struct wlog *log)
{
	struct wlog_image *image = log->view.image;

	log->state.sequence++;
	log->state.checksum = wlog_checkpoint_checksum(&log->state, log->view.seed);
	return store(log, &image->copies[0].checkpoint, &log->state, sizeof(log->state))
		       ?: store(log, &image->copies[1].checkpoint, &log->state, sizeof(log->state));
}

int wlog_format(struct wlog *log)
{
	struct wlog_header header = { .version = WLOG_VERSION,
				      .ring_bytes = log->view.ring_bytes,
				      .seed = log->view.seed };

	memcpy(header.magic, WLOG_MAGIC, sizeof(header.magic));
	header.checksum = wlog_header_checksum(&header);
	return store(log, &log->view.image->header, &header, sizeof(header))
		       ?: wlog_checkpoint(log);
}

/* Recovery finds a file by its name, so that must be durable too. */
static int sync_name(char *path)
{
	int directory = file_open_directory(path), error;

	if (directory < 0)
		return directory;
	error = (int)sys(SYS_fsync, directory);
	sys(SYS_close, directory);
	return error;
}

static bool is_same(const struct wlog_file *file, const struct stat *status)
{
	return status->st_dev == file->device && status->st_ino == file->inode;
}

int wlog_status(const struct wlog *log, unsigned file, struct stat *status)
{
	int error = (int)sys(SYS_fstat, load_relaxed(log->files[file].fd), status);

	return error ?: is_same(&log->files[file], status) ? 0 : -EBADF;
}

/*
 * Checks that @path still names the file. /proc goes on showing a name that was unlinked, even if
 * the file has another link.
 */
static int check_name(const struct wlog_file *file, const char *path)
{
	struct stat status = { 0 };
	int error = (int)sys(SYS_newfstatat, AT_FDCWD, path, &status, 0);

	return error ?: is_same(file, &status) ? 0 : -ENOENT;
}

int wlog_track_path(struct wlog *log, unsigned file)
{
	struct wlog_entry *entry = &log->state.files[file];
	struct wlog_name *names = log->view.image->names[file], *name = &log->scratch;
	int fd = load_relaxed(log->files[file].fd);
	struct stat status = { 0 };
	long error = wlog_status(log, file, &status);

	memset(name, 0, sizeof(*name));
	if (!error && status.st_nlink)
		error = min_of(file_path(fd, name->path, sizeof(name->path)), 0);
	if (error || (entry->used && !strcmp(name->path, names[entry->name].path)))
		return (int)error;
	/*
	 * After a failed msync() the stored checkpoint may still refer to the name slot that is
	 * about to be overwritten, so write a checkpoint first.
	 */
	error = file_identify(fd, &name->identity)
			?: (name->path[0] ? check_name(&log->files[file], name->path) ?: sync_name(name->path) : 0)
			?: (atomic_load(&log->unreliable) ? wlog_checkpoint(log) : 0)
			?: store(log, &names[!entry->name], name, sizeof(*name));
	if (error)
		return (int)error;
	entry->name = !entry->name;
	entry->name_checksum = wlog_checksum(name, sizeof(*name), log->view.seed);
	return 1;
}

static int free_number(struct wlog *log)
{
	for (unsigned file = 0; file < WLOG_FILES; file++) {
		if (!log->state.files[file].used &&
		    atomic_load(&log->files[file].last) <= atomic_load(&log->tail))
			return (int)file;
	}
	return -EMFILE;
}

int wlog_enter(struct wlog *log, const _Atomic int *fd, bool appending)
{
	int file = free_number(log), error;
	struct stat status = { 0 };
	struct wlog_entry *entry;
	uint64_t size;

	if (file < 0)
		return file;
	/*
	 * Sync what the file has already. From here on, the program's fsync() reaches only the log.
	 */
	error = (int)(sys(SYS_fstat, load_relaxed(fd), &status)
			      ?: sys(SYS_fsync, load_relaxed(fd)));
	size = (uint64_t)status.st_size;
	log->files[file] = (struct wlog_file){ .fd = fd,
					       .appending = appending,
					       .device = status.st_dev,
					       .inode = status.st_ino,
					       .end = size,
					       .written = size,
					       .reached = size };
	/*
	 * Clear O_DIRECT. A parent that shared the open file may have died during a direct write.
	 */
	sys(SYS_fcntl, load_relaxed(fd), F_SETFL, 0);
	log->files[file].direct = file_takes_direct(load_relaxed(fd));
	entry = &log->state.files[file];
	entry->size = size;
	error = error
			?: file_recent(load_relaxed(fd), size, log->view.seed, &entry->recent)
			?: min_of(wlog_track_path(log, (unsigned)file), 0);
	entry->used = !error;
	error = error ?: wlog_checkpoint(log);
	entry->used = !error;
	return error == -EMFILE ? -ENFILE : error ?: file;
}

int wlog_leave(struct wlog *log, unsigned file)
{
	log->state.files[file].used = false;
	return wlog_checkpoint(log);
}
