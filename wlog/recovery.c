#include "wlog/recovery.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/message.h"
#include "wlog/files.h"

static bool agree(uint64_t a, uint64_t b)
{
	return a == b || !a || !b;
}

/*
 * Opens @name for writing if it is the logged file. Returns -ESTALE, without having opened it for
 * writing, if it is another.
 */
static int open_if_same(const struct wlog_recovery *recovery, int directory, const char *name)
{
	const struct wlog_identity *wanted = &recovery->name.identity;
	int fd = (int)sys(SYS_openat, directory, name, O_PATH | O_CLOEXEC), result;
	struct fd_path link = fd_path_of(max_of(fd, 0));
	struct wlog_identity found;
	struct stat status = { 0 };

	if (fd < 0)
		return fd == -ENOTDIR || fd == -ELOOP ? -ENOENT : fd;
	result = (int)sys(SYS_fstat, fd, &status) ?: file_identify(fd, &found);
	if (!result && (!S_ISREG(status.st_mode) || found.inode != wanted->inode ||
			!agree(found.birth, wanted->birth) || !agree(found.handle, wanted->handle)))
		result = -ESTALE;
	if (!result) {
		result = recovery->lend ? recovery->lend(&status) : -1;
		if (result < 0)
			result = file_open(AT_FDCWD, link.text, O_RDWR, 0);
		/* The file exists, so ENOENT here means that /proc is not mounted. */
		result = result == -ENOENT ? -ENOSYS : result;
	}
	sys(SYS_close, fd);
	return result;
}

static bool is_absent(int result)
{
	return result == -ENOENT || result == -ESTALE;
}

/*
 * Looks for the logged file under any name in its directory. It may have been renamed since the
 * last checkpoint, as in log rotation.
 */
static int search_directory(struct wlog_recovery *recovery)
{
	int directory = file_open_directory(recovery->name.path), result = -ENOENT;
	long got = directory;

	while (directory >= 0 && is_absent(result) &&
	       (got = sys(SYS_getdents64, directory, recovery->buffer, sizeof(recovery->buffer))) >
		       0) {
		for (long at = 0; at < got && is_absent(result);) {
			const struct dirent64 *entry = (const void *)(recovery->buffer + at);

			if (entry->d_ino == recovery->name.identity.inode)
				result = open_if_same(recovery, directory, entry->d_name);
			at += entry->d_reclen;
		}
	}
	if (directory >= 0)
		sys(SYS_close, directory);
	return got < 0 && got != -ENOTDIR ? (int)got : result;
}

/*
 * Compares the file with the records, and counts the bytes that it lacks. Write-back may have
 * written some of them already, and after a power cut any of those blocks may read as zeros. Any
 * other difference means that someone else has written there, and gives -ESTALE.
 */
static int compare(struct wlog_recovery *recovery, int fd, unsigned file, uint64_t *lacking)
{
	struct wlog_replay replay = wlog_replay_of(&recovery->remains, file);
	const uint8_t *found = recovery->buffer;
	ssize_t got = 1;

	while (wlog_replay_next(&replay)) {
		for (size_t done = 0, step; done < replay.payload.length; done += step) {
			const uint8_t *wanted = replay.payload.bytes + done;

			step = min_of(replay.payload.length - done, sizeof(recovery->buffer));
			if (got)
				got = file_read_at(fd, recovery->buffer, step,
						   replay.offset + done);
			if (got < 0)
				return (int)got;
			*lacking += step - (size_t)got;
			for (ssize_t at = memcmp(found, wanted, (size_t)got) ? 0 : got; at < got;
			     at++) {
				if (found[at] && found[at] != wanted[at])
					return -ESTALE;
				*lacking += found[at] != wanted[at];
			}
		}
	}
	return 0;
}

/*
 * Writes all records of @file, including bytes that the file seems to have: they may be in a cached
 * page that never reached the disk.
 */
static int write_all(const struct wlog_remains *remains, unsigned file, int fd, uint64_t start)
{
	struct wlog_replay replay = wlog_replay_of(remains, file);
	int error = 0;

	for (replay.offset = start; !error && wlog_replay_next(&replay);)
		error = file_write_at(fd, replay.payload.bytes, replay.payload.length,
				      replay.offset);
	return error ?: (int)sys(SYS_fsync, fd);
}

/* Sets *@reason if the records do not belong in the file as it is now. */
static int replay_into(struct wlog_recovery *recovery, int fd, unsigned file, const char **reason)
{
	const struct wlog_entry *entry = &recovery->remains.state.files[file];
	struct stat status = { 0 };
	uint64_t recent = 0, lacking = 0;
	int error = (int)sys(SYS_fstat, fd, &status)
			    ?: file_recent(fd, entry->size, recovery->remains.view.seed, &recent);

	if (error)
		return error;
	if ((uint64_t)status.st_size < entry->size)
		*reason = "it has been truncated";
	else if (recent != entry->recent)
		*reason = "it has been rewritten";
	else if ((error = compare(recovery, fd, file, &lacking)) == -ESTALE)
		*reason = "other bytes have been appended to it";
	if (*reason)
		return 0;
	recovery->bytes_written += lacking;
	return error ?: write_all(&recovery->remains, file, fd, entry->size);
}

static int set_aside(struct wlog_recovery *recovery, struct wlog_directory *directory,
		     unsigned file, struct wlog_unplaced unplaced)
{
	char name[64];
	int fd, error;

	if (!recovery->set_aside)
		return wlog_directory_fail(directory, -ESTALE, "cannot recover %s: %s",
					   unplaced.file, unplaced.reason);
	snprintf(name, sizeof(name), "unplaced-%016" PRIx64 "-%u", recovery->remains.view.seed,
		 file);
	/* An interrupted recovery may have left part of this file. */
	sys(SYS_unlinkat, directory->fd, name, 0);
	fd = wlog_directory_file(directory, name, O_WRONLY | O_CREAT | O_EXCL);
	if (fd < 0)
		return fd;
	error = write_all(&recovery->remains, file, fd, 0) ?: (int)sys(SYS_fsync, directory->fd);
	sys(SYS_close, fd);
	if (error)
		return wlog_directory_cannot(directory, error, "write", name);
	unplaced.saved_as = name;
	recovery->set_aside(recovery->context, &unplaced);
	return 0;
}

static int recover_file(struct wlog_recovery *recovery, struct wlog_directory *directory,
			unsigned file)
{
	const struct wlog_entry *entry = &recovery->remains.state.files[file];
	struct wlog_replay whole = wlog_replay_of(&recovery->remains, file);
	struct wlog_unplaced unplaced = { .file = recovery->name.path, .offset = entry->size };
	int at_path, fd, error;

	recovery->name = recovery->remains.view.image->names[file][entry->name];
	while (wlog_replay_next(&whole))
		unplaced.length += whole.payload.length;
	if (!unplaced.length || !recovery->name.path[0])
		return 0;
	recovery->records += whole.records;
	recovery->bytes += unplaced.length;

	at_path = open_if_same(recovery, AT_FDCWD, recovery->name.path);
	fd = is_absent(at_path) ? search_directory(recovery) : at_path;
	if (is_absent(fd))
		unplaced.reason = at_path == -ENOENT ? "it is missing" : "it has been replaced";
	else if (fd < 0)
		return wlog_directory_cannot(directory, fd, "open", unplaced.file);
	if (fd >= 0) {
		error = replay_into(recovery, fd, file, &unplaced.reason);
		if (!recovery->keep || !recovery->keep(fd))
			sys(SYS_close, fd);
		if (error)
			return wlog_directory_cannot(directory, error, "write", unplaced.file);
	}
	return unplaced.reason ? set_aside(recovery, directory, file, unplaced) : 0;
}

int wlog_recover(struct wlog_recovery *recovery, struct wlog_directory *directory)
{
	int error = wlog_remains_open(&recovery->remains, directory), first = 0;

	recovery->records = recovery->bytes = recovery->bytes_written = 0;
	recovery->torn = recovery->remains.torn;
	/* If one file fails, the others are still recovered. */
	for (unsigned file = 0; !error && file < WLOG_FILES; file++) {
		if (recovery->remains.state.files[file].used)
			first = recover_file(recovery, directory, file) ?: first;
	}
	wlog_remains_close(&recovery->remains);
	if (error && error != -ENOENT)
		return error;
	return first ?: wlog_directory_clear(directory);
}
