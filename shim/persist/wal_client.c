/*
 * A process that does not own the log is its client. Before it uses a logged file, it recovers the
 * log if the owner is dead, or asks the owner to make the file ready.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim/persist/board.h"
#include "shim/persist/state.h"
#include "shim/runtime/report.h"
#include "wlog/recovery.h"

/*
 * How long to wait for an owner that is stopped, or whose write-back fails. After that, the process
 * sees the file as one without the shim would.
 */
#define OWNER_TIMEOUT (5 * SECOND)
#define NAP (10 * MILLISECOND)

struct board *_Atomic the_board;

/* Under the process lock. */
static struct wlog_directory client_directory SPARSE;
static ino_t boards_inode;

void complain(const char *problem, const char *consequence)
{
	static _Atomic uint64_t said[4];
	static _Atomic unsigned next;
	uint64_t sum = wlog_checksum(problem, strlen(problem), 0);

	for (size_t i = 0; i < ARRAY_SIZE(said); i++) {
		if (load_relaxed(&said[i]) == sum)
			return;
	}
	store_relaxed(&said[next++ % ARRAY_SIZE(said)], sum);
	/* Standard error may have been closed, and its number reused for a logged file. */
	if (!settings.silent && (settings.log_file[0] || !file_peek(STDERR_FILENO, FILE_LOGGED)))
		log_line("%s%s", problem, consequence);
}

static void map_board(int lock)
{
	struct stat status = { 0 };
	long address;

	if (sys(SYS_fstat, lock, &status) || (the_board && status.st_ino == boards_inode))
		return;
	/*
	 * Allocate the page now. A store to a hole would raise SIGBUS if the file system were full.
	 */
	if (sys(SYS_fallocate, lock, 0, 0, WLOG_LOCK_BYTES))
		return;
	address = sys(SYS_mmap, NULL, WLOG_LOCK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, lock, 0);
	if (address < 0)
		return;
	boards_inode = status.st_ino;
	atomic_store(&the_board, (struct board *)address);
}

static void report_unplaced(void *context UNUSED, const struct wlog_unplaced *unplaced)
{
	if (!settings.silent)
		log_line("%s was left alone, as %s; the %" PRIu64 " bytes meant for offset %" PRIu64
			 " are in %s/%s",
			 unplaced->file, unplaced->reason, unplaced->length, unplaced->offset,
			 settings.pmem_directory, unplaced->saved_as);
}

static int recover(struct wlog_directory *directory, bool may_set_aside)
{
	static struct wlog_recovery recovery SPARSE;
	bool found = !sys(SYS_faccessat, directory->fd, WLOG_LOG, F_OK);
	int error;

	if (found)
		log_at(LOG_INFO, "recovering the log in %s", directory->path);
	recovery.set_aside = may_set_aside ? report_unplaced : NULL;
	recovery.lend = descriptor_lend;
	recovery.keep = descriptor_keep;
	error = wlog_recover(&recovery, directory);
	if (error)
		return error;
	tally(log_bytes_recovered, recovery.bytes);
	if (found)
		log_at(LOG_INFO, "recovered %" PRIu64 " bytes in %" PRIu64 " records from %s%s",
		       recovery.bytes, recovery.records, directory->path,
		       recovery.torn ? ", up to a torn one" : "");
	for (unsigned number = 0; the_board && number < WLOG_FILES; number++)
		atomic_store(&the_board->files[number].inode, 0);
	return 0;
}

int wal_client_open_directory(struct wlog_directory *directory, bool may_set_aside)
{
	int error = wlog_directory_open(directory, settings.pmem_directory);

	assert_holds(RANK_PROCESS);
	if (!error || error == -EBUSY)
		map_board(directory->lock);
	return error ?: recover(directory, may_set_aside);
}

bool wal_client_is_needed(void)
{
	return !sys(SYS_faccessat, AT_FDCWD, settings.pmem_log, F_OK);
}

static struct board_entry *board_entry_of(dev_t device, ino_t inode)
{
	struct board *board = atomic_load(&the_board);

	for (unsigned number = 0; board && number < WLOG_FILES; number++) {
		if (atomic_load(&board->files[number].inode) == inode &&
		    atomic_load(&board->files[number].device) == device)
			return &board->files[number];
	}
	return NULL;
}

/*
 * Checks the owner by its process id, for a child that has dropped its parent's privileges and
 * cannot open the lock file.
 */
static bool owner_seems_alive(void)
{
	pid_t owner = the_board ? atomic_load(&the_board->owner) : 0;

	return owner > 0 && sys(SYS_kill, owner, 0) != -ESRCH;
}

/*
 * Recovers the log if it has no owner. Returns 0 if nothing is left to recover, -EBUSY if there is
 * an owner, or -EIO.
 */
static int recover_if_unowned(void)
{
	int error = 0;

	process_lock();
	if (!is_owner()) {
		error = wal_client_open_directory(&client_directory, true);
		if (client_directory.lock < 0 && owner_seems_alive())
			error = -EBUSY;
		wlog_directory_close(&client_directory);
	}
	if (error && error != -EBUSY)
		error = wal_client_is_needed() ? -EIO : 0;
	if (error == -EIO)
		complain(client_directory.problem,
			 "; meanwhile the covered files cannot be opened");
	process_unlock();
	return error;
}

static int ask_owner(dev_t device, ino_t inode, enum use use)
{
	const struct timespec nap = to_timespec(NAP);
	struct board_entry *board_entry = board_entry_of(device, inode);
	struct board *board = atomic_load(&the_board);
	uint32_t question, answered;
	uint64_t deadline;
	int error = -EBUSY;

	if (!board_entry)
		return 0;
	if (use != USE_LOOK)
		atomic_store(&board_entry->wanted, true);
	question = atomic_fetch_add(&board->asked, 1) + 1;
	board_ring(board);
	deadline = clock_now() + OWNER_TIMEOUT;
	while (seq_before(answered = atomic_load(&board->answered), question) && error == -EBUSY &&
	       clock_now() < deadline) {
		if (sys(SYS_futex, &board->answered, FUTEX_WAIT, answered, &nap) == -ETIMEDOUT)
			error = board_entry_of(device, inode) ? recover_if_unowned() : 0;
	}
	return error == -EBUSY ? 0 : error;
}

int wal_client_prepare_path(const struct stat *status, enum use use)
{
	int error = recover_if_unowned();

	return error == -EBUSY ? ask_owner(status->st_dev, status->st_ino, use) : error;
}

int wal_client_prepare_file(const struct wal_file *wal_file, enum use use)
{
	return is_owner() ? 0 : ask_owner(wal_file->device, wal_file->inode, use);
}
