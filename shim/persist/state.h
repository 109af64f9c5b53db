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

/* A covered file that this process has open. */
struct wal_file {
	/* Under the process lock. */
	struct own_fd own; /* for the digest */
	struct wal_file *next;
	_Atomic uint32_t refs; /* whoever has one may take another with no lock */
	dev_t device;
	ino_t inode;

	/* Under the append lock. */
	_Atomic int number; /* in the log, or NOT_IN_LOG */
	uint32_t holds;	    /* changes in progress, and descriptors that no hook sees */
	bool barred;	    /* for as long as it stays open */
	uint32_t appends;   /* since it entered */
	uint32_t penalty, to_bypass;
};

/* One open file description of a target. */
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

/* Begins a call. Returns NULL if @fd is not covered after all. */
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
	_Atomic bool owner;	/* of the directory, so that `log` is in use */
	_Atomic bool accepting; /* records; it is cleared under the append lock */
	_Atomic unsigned pauses;
	_Atomic unsigned withdrawals; /* so far */
	_Atomic unsigned files_in_log;
	_Atomic int failure;	/* of the last digest */
	_Atomic int unreported; /* failure that no write or sync has returned yet */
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

/* Whether ACCEL_PMEM_FILES covers the open file @fd, which the program called @path. */
bool name_is_logged(int fd, const char *path);

/* openings.c. They serve as `lend` and `keep` of a struct wlog_recovery. */

int descriptor_lend(const struct stat *status);
bool descriptor_keep(int fd);

/* targets.c */

/* It takes no reference. */
struct wal_file *wal_file_find(const struct stat *status);
/* These two take the process lock. The first returns NULL if there is none, or no memory. */
struct wal_file *wal_file_get(const struct stat *status, bool create);
void wal_file_put(struct wal_file *wal_file);

/* Then nothing is logged: past the limit, the write itself must fail. */
bool file_size_is_limited(void);
/* Returns whether the file is in the log. */
bool wal_file_enter(struct wal_file *wal_file, bool appending);
/* Keeps it out of the log from now on. It must still be made to leave. */
void wal_file_hold(struct wal_file *wal_file);
void wal_file_bar(struct wal_file *wal_file);
/* It is held or barred, or nothing can append to it. Returns 0 or the digest's error. */
int wal_file_leave(struct wal_file *wal_file, off_t kept);
/* Has its pending bytes written, by this process or by the owner. */
int wal_file_look(struct wal_file *wal_file);
int wal_file_write_back(struct wal_file *wal_file);
/* Takes the file out of the log for good, if it has the number @number. For the digest's thread. */
void wal_file_expel(unsigned number);
/* Call it once no record is accepted. */
int wal_files_leave_all(void);

/* digester.c */

bool write_back_thread_start(void);
void write_back_thread_stop(void);
/* In a child after fork. */
void write_back_thread_forget(void);
void write_back_thread_note_record(size_t length);

/* The caller does the work, or waits for whoever is doing it. They return 0 or its error. */
int write_back_show(uint64_t position);
int write_back_commit(uint64_t position);
int write_back_make_room(size_t length);

/* Ahead of the thread, which would otherwise take it again at once. */
void write_back_lock(void);
void write_back_unlock(void);

/* claim.c */

/* Tries to make the log accept records. */
void claim_log(void);
/* Unless @clean, the log stays for recovery. */
void claim_give_up(bool clean);
/* In a child after fork. */
void claim_forget(void);

/* medium.c */

/* Loads libpmem. */
bool medium_load(void);
/* Returns NULL with errno set. It calls malloc(), so not with the process lock. */
void *medium_map(int fd, struct wlog_medium *medium);

/* visit.c: what a process does that is not the owner. */

/*
 * Opens the directory, and recovers it if it has no owner. Returns as
 * wlog_directory_open() does. With @in_earnest, records that have lost their file are set aside.
 */
int visit_directory(struct wlog_directory *directory, bool in_earnest);
/* Whether the directory may hold records. */
bool visit_is_needed(void);
/* Before a covered file is used by name. Returns -EIO if records may be out of reach. */
int visit_for(const struct stat *status, enum use use);
/* Before a use of an open file. It is cheap unless the owner has that file in its log. */
int visit_if_listed(const struct wal_file *wal_file, enum use use);
/* Says it once, even without ACCEL_LOG. */
void complain(const char *problem, const char *consequence);

#endif
