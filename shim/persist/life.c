/* The log through a process's start, forks, confinement and end. */
#include <fcntl.h>
#include <string.h>

#include "shim/persist/state.h"
#include "shim/persist/store.h"
#include "shim/runtime/report.h"

/*
 * Any program may inherit the log's environment variables. So this recovers only records that still
 * fit their files, and leaves the others for a program that opens a logged file.
 */
void persist_prepare(void)
{
	static struct wlog_directory directory SPARSE;

	if (settings.pmem_off)
		return;
	store_install();
	/*
	 * With a log, even stat() may take the shim's locks. Signals must be deferred, so that no
	 * handler meets a held lock or jumps out of one.
	 */
	signals_take_over();
	if (!wal_client_is_needed())
		return;
	wal_client_open_directory(&directory, false);
	wlog_directory_close(&directory);
}

static bool may_write_back(void)
{
	return !settings.pmem_off && is_owner() && self.cut_off != sys(SYS_getpid);
}

void persist_show_all(void)
{
	if (!may_write_back())
		return;
	call_enter();
	write_back_show(atomic_load(&persistence.log.head));
	call_leave();
}

void persist_before_spawn(void)
{
	if (settings.pmem_off || self.cut_off == sys(SYS_getpid))
		return;
	persist_show_all();
	for_each_fd(fd, file, FILE_LOGGED) {
		if (!sys(SYS_fcntl, fd, F_GETFD))
			persist_escape(fd);
	}
}

/* Stops logging, and takes all files out of the log. Returns write-back's error. */
static int stop(void)
{
	bool was_accepting;
	int error;

	assert_holds(RANK_PROCESS);
	if (!is_owner() || in_vfork_child())
		return 0;
	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	was_accepting = atomic_exchange(&persistence.accepting, false);
	mutex_unlock(&persistence.append_lock);
	error = wal_files_leave_all();
	if (was_accepting)
		write_back_thread_stop();
	return error;
}

void persist_pause(void)
{
	if (settings.pmem_off)
		return;
	atomic_fetch_add(&persistence.pauses, 1);
	process_lock();
	stop();
	process_unlock();
}

bool persist_withdraw(void)
{
	int error;

	/* A handler for a fault inside the shim may come here with any lock held. */
	if (settings.pmem_off || self.depth > self.lock_depth || (table_owner && in_vfork_child()))
		return false;
	/*
	 * _exit() should wait for no lock without need. try_claim() sets `owner` and then reads
	 * `pauses`, so one of us sees the other.
	 */
	atomic_fetch_add(&persistence.pauses, 1);
	atomic_fetch_add(&persistence.withdrawals, 1);
	if (!is_owner())
		return true;
	process_lock();
	error = stop();
	if (error && !settings.silent)
		log_line("cannot digest the log: %s; its records stay in %s for the next start, or "
			 "accelctl recover",
			 strerrordesc_np(-error), settings.pmem_directory);
	if (is_owner())
		claim_give_up(!error);
	process_unlock();
	return true;
}

void persist_forbid(void)
{
	process_lock();
	settings.pmem_off |= persist_withdraw();
	process_unlock();
}

void persist_resume(void)
{
	if (!settings.pmem_off)
		atomic_fetch_sub(&persistence.pauses, 1);
}

/*
 * To the log, a forked child is just another process. The threads that held locks and barriers do
 * not exist in it.
 */
void persist_after_fork_in_child(void)
{
	assert_holds(RANK_PROCESS);
	if (settings.pmem_off)
		return;
	claim_forget();
	write_back_thread_forget();
	persistence.append_lock = persistence.sync_lock = persistence.write_back_lock =
		(struct mutex){ 0 };
	atomic_store(&persistence.owner, false);
	atomic_store(&persistence.accepting, false);
	atomic_store(&persistence.files_in_log, 0);
	atomic_store(&persistence.failure, 0);
	atomic_store(&persistence.unreported, 0);
	memset((void *)persistence.by_number, 0, sizeof(persistence.by_number));
	for (struct wal_file *wal_file = persistence.wal_files; wal_file; wal_file = wal_file->next)
		atomic_store(&wal_file->number, NOT_IN_LOG);
}

void persist_hold_descriptors(void)
{
	assert_holds(RANK_PROCESS);
	if (settings.pmem_off)
		return;
	mutex_lock(&persistence.append_lock, RANK_WAL_APPEND);
	write_back_lock();
	store_lock();
}

void persist_release_descriptors(void)
{
	assert_holds(RANK_PROCESS);
	if (settings.pmem_off)
		return;
	store_unlock();
	write_back_unlock();
	mutex_unlock(&persistence.append_lock);
}
