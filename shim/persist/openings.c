/* Tracks the descriptors of logged files. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "shim/elide/index.h"
#include "shim/elide/procfs.h"
#include "shim/files/stored.h"
#include "shim/persist/state.h"
#include "shim/runtime/memory.h"
#include "wlog/files.h"

static struct slab slab = { sizeof(struct opening) };

static void release(struct file *file)
{
	struct opening *opening = as_opening(file);
	struct wal_file *wal_file = opening->wal_file;

	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	wal_file->holds -= opening->unseen;
	mutex_unlock(&persistence.append_lock);
	process_lock();
	slab_return(&slab, opening);
	wal_file_put(wal_file);
	process_unlock();
}

/* Enters @fd in the descriptor table. If that fails, the file is barred from the log. */
static void add_opening(int fd, struct wal_file *wal_file, int flags, bool unseen)
{
	struct opening *opening = fd < MAX_FDS ? slab_take(&slab) : NULL;

	assert_holds(RANK_PROCESS);
	if (!opening) {
		wal_file_bar(wal_file);
		return;
	}
	atomic_fetch_add(&wal_file->refs, 1);
	opening->wal_file = wal_file;
	opening->unseen = unseen;
	store_relaxed(&opening->flags, flags);
	if (unseen)
		wal_file_hold(wal_file);
	table_add(fd, &opening->file, FILE_LOGGED, release);
}

static void add_if_unknown(struct wal_file *wal_file, const char *name)
{
	int fd = (int)strtol(name, NULL, 10);
	struct stat status = { 0 };
	int flags;

	if (name[0] == '.' || file_peek(fd, ~0u) || sys(SYS_fstat, fd, &status) ||
	    status.st_dev != wal_file->device || status.st_ino != wal_file->inode)
		return;
	flags = (int)sys(SYS_fcntl, fd, F_GETFL);
	if (!(flags & O_PATH))
		add_opening(fd, wal_file, flags, true);
}

/*
 * Finds the file's descriptors that no hook has seen: inherited, received, or opened inside libc.
 * Returns false if /proc cannot be read.
 */
static bool find_other_descriptors(struct wal_file *wal_file)
{
	static _Alignas(struct dirent64) char names[PAGE_BYTES] SPARSE;
	long list = sys(SYS_openat, AT_FDCWD, "/proc/thread-self/fd", O_RDONLY | O_CLOEXEC),
	     got = list;

	while (list >= 0 && (got = sys(SYS_getdents64, list, names, sizeof(names))) > 0) {
		for (long at = 0; at < got; at += ((struct dirent64 *)(names + at))->d_reclen)
			add_if_unknown(wal_file, ((struct dirent64 *)(names + at))->d_name);
	}
	if (list >= 0)
		sys(SYS_close, list);
	return !got;
}

/*
 * Compares only the inode, since some file systems show another device in /proc/PID/maps than in
 * stat().
 */
static bool is_not_wal_file(const struct mapping *mapping, void *context)
{
	ino_t *inode = context;

	*inode = mapping->inode == *inode ? 0 : *inode;
	return *inode;
}

static bool is_mapped(const struct wal_file *wal_file)
{
	ino_t inode = wal_file->inode;
	int error;

	mutex_lock(&the_index.layout, RANK_ELIDE_LAYOUT);
	error = procfs_mappings(is_not_wal_file, &inode);
	mutex_unlock(&the_index.layout);
	return error || !inode;
}

/*
 * Whether the file may have a POSIX record lock. Closing any descriptor of a file drops the
 * process's locks on it, so the shim must then not close one.
 */
static bool has_record_lock(int fd)
{
	struct flock lock = { .l_type = F_WRLCK };

	return sys(SYS_fcntl, fd, F_OFD_GETLK, &lock) || (lock.l_type != F_UNLCK && lock.l_pid > 0);
}

/*
 * Opens write-back's own descriptor. It is not a dup(), since it needs its own offset and its own
 * record of write errors.
 */
static void prepare_write_back(struct wal_file *wal_file, int fd)
{
	struct fd_path path = fd_path_of(fd);
	int own;

	assert_holds(RANK_PROCESS);
	if (own_fd(&wal_file->own) >= 0 || wal_file->barred)
		return;
	if (!find_other_descriptors(wal_file) || is_mapped(wal_file) || has_record_lock(fd)) {
		wal_file_bar(wal_file);
		return;
	}
	own = (int)sys(SYS_openat, AT_FDCWD, path.text, O_RDWR | O_CLOEXEC);
	if (own >= 0)
		own_adopt(&wal_file->own, own);
}

/*
 * The logged file that @fd refers to, or NULL. It is NULL in a vfork child, which has no record
 * locks and may have overwritten the shim's descriptors.
 */
static struct wal_file *wal_file_behind(int fd)
{
	struct stat status = { 0 };

	return in_vfork_child() || sys(SYS_fstat, fd, &status) ? NULL : wal_file_find(&status);
}

int descriptor_lend(const struct stat *status)
{
	struct wal_file *wal_file = wal_file_find(status);
	int own = wal_file ? own_fd(&wal_file->own) : -1;

	assert_holds(RANK_PROCESS);
	if (own < 0 || wal_file_behind(own) != wal_file)
		return -1;
	/*
	 * Clear O_DIRECT. A parent that shared the open file may have died during a direct write.
	 */
	sys(SYS_fcntl, own, F_SETFL, 0);
	return own;
}

bool descriptor_keep(int fd)
{
	struct wal_file *wal_file = wal_file_behind(fd);

	assert_holds(RANK_PROCESS);
	if (wal_file && own_fd(&wal_file->own) < 0 && has_record_lock(fd)) {
		/*
		 * The descriptor has not passed the checks of prepare_write_back(), so the file may
		 * not be logged.
		 */
		wal_file_bar(wal_file);
		own_adopt_in_place(&wal_file->own, fd);
	}
	return wal_file && own_fd(&wal_file->own) == fd;
}

/*
 * Takes the file out of this or another process's log, since it may now be used where no hook sees
 * that.
 */
static void give_way(struct wal_file *wal_file, int flags)
{
	wal_file_leave(wal_file, KEEPS_ALL);
	wal_client_prepare_file(wal_file, is_writable(flags) ? USE_CHANGE : USE_LOOK);
}

static void follow(struct wal_file *wal_file, int fd, int flags, bool by_stdio)
{
	bool in_child = in_vfork_child(), unseen = by_stdio || fd <= STDERR_FILENO || in_child;

	process_lock();
	/* A vfork child must not change the parent's table, and is about to exec. */
	if (in_child)
		wal_file_bar(wal_file);
	else
		add_opening(fd, wal_file, flags, unseen);
	if (!unseen && is_writable(flags))
		prepare_write_back(wal_file, fd);
	process_unlock();
	if (unseen || fd >= MAX_FDS)
		give_way(wal_file, flags);
	else if (is_writable(flags))
		claim_log();
}

void persist_note_open(int fd, const char *path, int flags, bool by_stdio)
{
	struct stat status = { 0 };
	struct wal_file *wal_file;

	/* An entry is left over when its descriptor was closed past the hooks. */
	if (file_peek(fd, FILE_LOGGED))
		fd_forget(fd);
	if (flags & O_PATH || sys(SYS_fstat, fd, &status) || !S_ISREG(status.st_mode))
		return;
	call_enter();
	wal_file = wal_file_get(&status, false);
	if (!wal_file && status.st_nlink && !in_vfork_child() && name_is_logged(fd, path) &&
	    fd_is_stored(fd))
		wal_file = wal_file_get(&status, true);
	if (wal_file) {
		follow(wal_file, fd, flags, by_stdio);
		wal_file_put(wal_file);
	}
	call_leave();
}

void persist_escape(int fd)
{
	struct opening *opening;

	if (likely(settings.pmem_off) || !file_peek(fd, FILE_LOGGED))
		return;
	opening = opening_enter(fd);
	if (opening) {
		mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
		opening->wal_file->holds += !opening->unseen;
		opening->unseen = true;
		mutex_unlock(&persistence.append_lock);
		give_way(opening->wal_file, atomic_load(&opening->flags));
	}
	opening_leave(opening);
}

int persist_before_close(int fd)
{
	struct opening *opening = opening_enter(fd);
	int error = 0;

	/*
	 * At the last close, write the records back here: the process lock is not held, and close()
	 * can report a failure.
	 */
	if (opening && is_owner() && !in_vfork_child())
		error = opening->file.fd_count == 1 && atomic_load(&opening->wal_file->refs) == 1
				? wal_file_write_back(opening->wal_file)
				: wal_file_look(opening->wal_file);
	opening_leave(opening);
	return error;
}

struct file *persist_keep(int fd)
{
	struct opening *opening = opening_enter(fd);

	call_leave();
	return opening ? &opening->file : NULL;
}

void persist_let_go(struct file *kept)
{
	call_enter();
	opening_leave(as_opening(kept));
}

void persist_bequeath_locks(bool bequeath)
{
	process_lock();
	for_each_fd(fd, file, FILE_LOGGED) {
		int own = own_fd(&as_opening(file)->wal_file->own);

		if (own >= 0 &&
		    (!bequeath || (!sys(SYS_fcntl, fd, F_GETFD) && has_record_lock(own))))
			sys(SYS_fcntl, own, F_SETFD, bequeath ? 0 : FD_CLOEXEC);
	}
	process_unlock();
}

void persist_note_flags(int fd)
{
	struct opening *opening = opening_enter(fd);

	if (opening)
		atomic_store(&opening->flags, (int)sys(SYS_fcntl, fd, F_GETFL));
	opening_leave(opening);
}
