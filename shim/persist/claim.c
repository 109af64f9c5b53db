/*
 * How a process becomes the owner of the log's directory and starts a log, and how it gives that
 * up.
 */
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "shim/persist/board.h"
#include "shim/persist/state.h"
#include "shim/persist/store.h"
#include "shim/runtime/report.h"
#include "wlog/files.h"

#define RETRY_INTERVAL SECOND

static struct mutex claim_lock;
static _Atomic uint64_t next_try;
static bool is_owners_child;

/* Under the claim lock. */
static struct wlog_directory directory SPARSE;

/*
 * A mapping of the lock file keeps the owner lock held. Unlike a descriptor it ends at exec, and no
 * child inherits it.
 */
static void *ownership;
static ino_t logs_inode;

static size_t image_bytes(void)
{
	return sizeof(struct wlog_image) + persistence.log.view.ring_bytes;
}

static int take_ownership(void)
{
	int fd = wlog_directory_own(&directory);
	long address;

	if (fd < 0)
		return fd;
	address = sys(SYS_mmap, NULL, WLOG_LOCK_BYTES, PROT_NONE, MAP_SHARED, fd, 0);
	sys(SYS_close, fd);
	if (address < 0)
		return wlog_directory_cannot(&directory, (int)address, "map", WLOG_LOCK);
	sys(SYS_madvise, address, WLOG_LOCK_BYTES, MADV_DONTFORK);
	ownership = (void *)address;
	return 0;
}

static void drop_ownership(void)
{
	if (ownership)
		sys(SYS_munmap, ownership, WLOG_LOCK_BYTES);
	ownership = NULL;
}

/*
 * Creates the directory if it is missing, and syncs it. Otherwise a power cut could lose it, with
 * the log in it.
 */
static void make_directory(void)
{
	long parent;

	if (sys(SYS_mkdirat, AT_FDCWD, settings.pmem_directory, S_IRWXU))
		return;
	sys(SYS_fchmodat, AT_FDCWD, settings.pmem_directory, S_IRWXU);
	parent = sys(SYS_openat, AT_FDCWD, settings.pmem_directory, O_RDONLY | O_CLOEXEC);
	sys(SYS_syncfs, parent);
	sys(SYS_close, parent);
}

/*
 * Recovers the directory and takes its owner lock. The process lock keeps a fork from copying the
 * locks' descriptors meanwhile.
 */
static int lock_directory(void)
{
	int error;

	make_directory();
	process_lock();
	error = wal_client_open_directory(&directory, true);
	if (!error && !the_board)
		error = wlog_directory_cannot(&directory, -ENOSPC, "allocate", WLOG_LOCK);
	error = error ?: take_ownership();
	wlog_directory_drop_guard(&directory);
	process_unlock();
	return error;
}

static int create_log(int fd)
{
	struct wlog *log = &persistence.log;
	struct stat status = { 0 };
	int error;

	memset(log, 0, sizeof(*log));
	log->view.ring_bytes = settings.pmem_size;
	log->release = store_release_piece;
	/*
	 * Allocate every block now. A store to a hole would raise SIGBUS if the file system were
	 * full.
	 */
	error = (int)(sys(SYS_fallocate, fd, 0, 0, image_bytes()) ?: sys(SYS_fstat, fd, &status));
	if (error)
		return wlog_directory_cannot(&directory, error, "allocate", WLOG_LOG);
	logs_inode = status.st_ino;
	log->view.image = medium_map(fd, &log->medium);
	if (!log->view.image)
		return wlog_directory_cannot(&directory, -errno, "map", WLOG_LOG);
	sys(SYS_madvise, log->view.image, image_bytes(), MADV_DONTFORK);
	if (sys(SYS_getrandom, &log->view.seed, sizeof(log->view.seed), 0) < 0)
		log->view.seed = clock_now();
	if (log->medium.is_pmem && settings.pmem_references && settings.elide != ELIDE_OFF)
		log->view.pool = store_open(&directory);
	error = wlog_format(log)
			?: (int)(sys(SYS_fsync, fd)
					 ?: sys(SYS_renameat2, directory.fd, WLOG_NEW_LOG, directory.fd, WLOG_LOG, 0)
					 ?: sys(SYS_fsync, directory.fd));
	return error ? wlog_directory_cannot(&directory, error, "write", WLOG_LOG) : 0;
}

static void report_start(int fd)
{
	bool is_pmem = persistence.log.medium.is_pmem;
	struct statfs system = { 0 };

	log_at(LOG_INFO, "keeping a log of %zu bytes in %s, made durable by %s", settings.pmem_size,
	       directory.path, is_pmem ? "cache flushes" : "msync");
	if (sys(SYS_fstatfs, fd, &system) || system.f_type != TMPFS_MAGIC)
		return;
	if (is_pmem)
		log_at(LOG_INFO, "%s is on tmpfs: its persistence is emulated", directory.path);
	else
		complain(directory.path,
			 " is on tmpfs, so a reboot loses the synced bytes that are in the log");
}

static int start_log(void)
{
	int fd = wlog_directory_file(&directory, WLOG_NEW_LOG, O_RDWR | O_CREAT | O_EXCL), error;

	if (fd < 0)
		return fd;
	error = create_log(fd);
	if (!error)
		report_start(fd);
	sys(SYS_close, fd);
	if (!error)
		return 0;
	if (persistence.log.view.image)
		sys(SYS_munmap, persistence.log.view.image, image_bytes());
	process_lock();
	store_close();
	process_unlock();
	wlog_directory_clear(&directory);
	return error;
}

static bool become_owner(void)
{
	int error;

	if (file_size_is_limited()) {
		complain("the size of files is limited (ulimit -f)",
			 "; files go through the kernel");
		return false;
	}
	error = lock_directory() ?: start_log();
	wlog_directory_close(&directory);
	if (error == -EBUSY && is_owners_child)
		log_at(LOG_INFO, "%s", directory.problem);
	else if (error)
		complain(directory.problem, "; files go through the kernel");
	if (error)
		drop_ownership();
	return !error;
}

static void try_claim(void)
{
	unsigned withdrawals = atomic_load(&persistence.withdrawals);
	bool claimed = !is_owner() && !atomic_load(&persistence.pauses) && become_owner();

	process_lock();
	if (claimed)
		atomic_store(&persistence.owner, true);
	/*
	 * A pause that came while we claimed the directory found nothing to stop, so undo the claim
	 * here. The log is still empty.
	 */
	if (claimed && (atomic_load(&persistence.pauses) ||
			atomic_load(&persistence.withdrawals) != withdrawals))
		claim_give_up(true);
	if (is_owner() && !atomic_load(&persistence.pauses) && !atomic_load(&persistence.accepting))
		atomic_store(&persistence.accepting, write_back_thread_start());
	store_relaxed(&next_try,
		      atomic_load(&persistence.accepting) ? 0 : clock_now() + RETRY_INTERVAL);
	process_unlock();
}

void claim_log(void)
{
	int saved = errno, state;

	assert_lacks(RANK_PROCESS);
	if (atomic_load(&persistence.accepting) || atomic_load(&persistence.pauses) ||
	    clock_now() < load_relaxed(&next_try) || in_vfork_child())
		return;
	/*
	 * A signal handler may call open() and write(), but starting the log is not safe there:
	 * dlopen() and libpmem allocate.
	 */
	if (signals_in_handler())
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	if (!medium_load()) {
		complain("libpmem.so.1 cannot be loaded; install libpmem1",
			 "; files go through the kernel");
		store_relaxed(&next_try, NEVER);
	} else if (mutex_trylock(&claim_lock, RANK_WAL_CLAIM)) {
		try_claim();
		mutex_unlock(&claim_lock);
	}
	pthread_setcancelstate(state, NULL);
	errno = saved;
}

/*
 * Removes the log if it is still ours. It is found by its path, which after a chroot or a clean-up
 * may lead to another process's log.
 */
static void remove_log(void)
{
	static struct wlog_directory ours SPARSE;
	struct stat status = { 0 };

	if (wlog_directory_open(&ours, settings.pmem_directory) == -EBUSY &&
	    !sys(SYS_newfstatat, ours.fd, WLOG_LOG, &status, 0) && status.st_ino == logs_inode)
		wlog_directory_clear(&ours);
	wlog_directory_close(&ours);
}

void claim_give_up(bool clean)
{
	assert_holds(RANK_PROCESS);
	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	mutex_lock(&persistence.sync_lock, RANK_WAL_SYNC);
	write_back_lock();
	/*
	 * An fsync() that is in progress will find no log and report success, so make the records
	 * durable now.
	 */
	if (!clean)
		wlog_sync(&persistence.log, atomic_load(&persistence.log.head));
	atomic_store(&persistence.owner, false);
	for (unsigned number = 0; number < WLOG_FILES; number++) {
		if (persistence.by_number[number])
			atomic_store(&persistence.by_number[number]->number, NOT_IN_LOG);
		persistence.by_number[number] = NULL;
	}
	atomic_store(&persistence.files_in_log, 0);
	atomic_store(&persistence.failure, 0);
	atomic_store(&persistence.unreported, 0);
	if (clean)
		remove_log();
	store_close();
	sys(SYS_munmap, persistence.log.view.image, image_bytes());
	atomic_store(&the_board->owner, 0);
	drop_ownership();
	write_back_unlock();
	mutex_unlock(&persistence.sync_lock);
	mutex_unlock(&persistence.append_lock);
}

void claim_forget(void)
{
	is_owners_child |= is_owner();
	claim_lock = (struct mutex){ 0 };
	ownership = NULL;
	store_relaxed(&next_try, 0);
}
