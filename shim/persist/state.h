/* What the files of this folder share. All of it runs inside a call (call.h). */
#ifndef ACCEL_SHIM_PERSIST_STATE_H
#define ACCEL_SHIM_PERSIST_STATE_H

#include <fcntl.h>
#include <sys/stat.h>

#include "shim/files/own.h"
#include "shim/persist/persist.h"
#include "shim/runtime/mutex.h"
#include "wlog/directory.h"
#include "wlog/wlog.h"

#define NOT_IN_LOG (-1)

/* A file that ACCEL_PMEM_FILES names, and that this process has open. */
struct wal_file {
	/* Under the process lock. */
	struct own_fd own; /* write-back's own descriptor */
	struct wal_file *next;
	_Atomic uint32_t refs; /* a refcount; a holder may add to it with no lock */
	dev_t device;
	ino_t inode;

	/* Under the append lock. */
	_Atomic int number; /* its number in the log, or NOT_IN_LOG */
	/* Reasons to keep it out: changes in progress, and unseen descriptors. */
	uint32_t holds;
	bool barred;	  /* it may not enter the log again while it stays open */
	uint32_t appends; /* appends since it last entered the log */
	/* After short stays in the log, the next `to_bypass` appends go to the kernel. */
	uint32_t penalty, to_bypass;
};

/* One open file description of a wal_file. */
struct opening {
	struct file file;
	struct wal_file *wal_file;
	_Atomic int flags;
	bool unseen; /* under the append lock */
};

static inline struct opening *as_opening(struct file *file)
{
	return (struct opening *)file;
}

static inline bool is_writable(int flags)
{
	return (flags & O_ACCMODE) == O_WRONLY || (flags & O_ACCMODE) == O_RDWR;
}

/*
 * Enters the shim, and takes a reference to the opening of @fd. Returns NULL if @fd turns out not
 * to be a logged file's. opening_leave() follows in either case.
 */
static inline struct opening *opening_enter(int fd)
{
	call_enter();
	return fd_is_forgotten(fd) ? NULL : as_opening(file_get(fd, FILE_LOGGED));
}

static inline void opening_leave(struct opening *opening)
{
	if (opening)
		file_put(&opening->file);
	call_leave();
}

struct persistence {
	struct mutex append_lock, sync_lock, write_back_lock;
	_Atomic bool owner;	/* this process owns the directory, so `log` is in use */
	_Atomic bool accepting; /* appends may enter the log; cleared under the append lock */
	_Atomic unsigned pauses;
	_Atomic unsigned withdrawals; /* how often persist_withdraw() has been called */
	_Atomic unsigned files_in_log;
	_Atomic int failure;	/* the error of the last write-back, or 0 */
	_Atomic int unreported; /* an error that no write or sync has returned yet */
	_Atomic bool has_wal_files;
	struct wal_file *wal_files;		/* under the process lock */
	struct wal_file *by_number[WLOG_FILES]; /* under the append lock */
	struct wlog log;
};

extern struct persistence persistence;

static inline bool is_owner(void)
{
	return atomic_load(&persistence.owner);
}

/* names.c */

/* Whether ACCEL_PMEM_FILES names the open file @fd, which the program opened as @path. */
bool name_is_logged(int fd, const char *path);

/* openings.c. They serve as `lend` and `keep` of a struct wlog_recovery. */

int descriptor_lend(const struct stat *status);
bool descriptor_keep(int fd);

/* wal_files.c */

/* Returns the file with this device and inode, or NULL. It takes no reference. */
struct wal_file *wal_file_find(const struct stat *status);
/*
 * These two take and drop a reference, under the process lock. The first returns NULL if there is
 * no such file and @create is false, or if memory has run out.
 */
struct wal_file *wal_file_get(const struct stat *status, bool create);
void wal_file_put(struct wal_file *wal_file);

/*
 * Whether RLIMIT_FSIZE is set. Nothing is logged then, because a write past the limit must itself
 * fail.
 */
bool file_size_is_limited(void);
/* Puts the file into the log if it may be there. Returns whether an append may be logged. */
bool wal_file_enter(struct wal_file *wal_file, bool appending);
/*
 * These two keep the file from entering the log: a hold until it is released, a bar for good. If it
 * is in the log, the caller must still call wal_file_leave().
 */
void wal_file_hold(struct wal_file *wal_file);
void wal_file_bar(struct wal_file *wal_file);
/*
 * Takes the file out of the log. It is held or barred, or nothing can append to it. Returns 0 or
 * write-back's error.
 */
int wal_file_leave(struct wal_file *wal_file, off_t kept);
/* Has the file's pending bytes written to it, by this process or by the log's owner. */
int wal_file_look(struct wal_file *wal_file);
/* Writes the file's records back, and syncs them. */
int wal_file_write_back(struct wal_file *wal_file);
/*
 * Takes the file with @number out of the log for good. The write-back thread calls this when
 * another process asks.
 */
void wal_file_expel(unsigned number);
/* Takes all files out of the log. Call it once `accepting` is clear. */
int wal_files_leave_all(void);

/* write_back.c */

bool write_back_thread_start(void);
void write_back_thread_stop(void);
/* In a child after fork. */
void write_back_thread_forget(void);
void write_back_thread_note_record(size_t length);

/*
 * These write records back in the calling thread, or wait for whoever is doing so, and return 0 or
 * the error. The first makes the records before @position readable in their files, and the second
 * also syncs them.
 */
int write_back_show(uint64_t position);
int write_back_commit(uint64_t position);
int write_back_make_room(size_t length);

/* Takes the write-back lock ahead of the thread, which would otherwise retake it at once. */
void write_back_lock(void);
void write_back_unlock(void);

/* claim.c */

/* Tries to become the directory's owner and start the log, unless it is running. */
void claim_log(void);
/* Gives up the directory. The log is removed if @clean, and otherwise stays for recovery. */
void claim_give_up(bool clean);
/* In a child after fork. */
void claim_forget(void);

/* medium.c */

/* Loads libpmem. */
bool medium_load(void);
/*
 * Maps the file @fd through libpmem. Returns NULL with errno set on failure. It calls malloc(), so
 * the caller must not hold the process lock.
 */
void *medium_map(int fd, struct wlog_medium *medium);

/* wal_client.c: what a process does that does not own the log. */

/*
 * Opens the directory, and recovers it if it has no owner. Returns as wlog_directory_open() does.
 * With @may_set_aside, records whose file is gone are saved to a file of their own. Without it they
 * stay in the log.
 */
int wal_client_open_directory(struct wlog_directory *directory, bool may_set_aside);
/* Whether the directory may hold records. */
bool wal_client_is_needed(void);
/*
 * Makes a logged file ready before it is used by name. Returns -EIO if the log may have records for
 * it that cannot be written.
 */
int wal_client_prepare_path(const struct stat *status, enum use use);
/* Makes an open file ready for a use. This is cheap unless the owner has the file in its log. */
int wal_client_prepare_file(const struct wal_file *wal_file, enum use use);
/* Prints a message once, even without ACCEL_LOG. */
void complain(const char *problem, const char *consequence);

#endif
