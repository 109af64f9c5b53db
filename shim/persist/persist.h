/*
 * The write log, as the rest of the shim sees it (docs/persistence.md). It keeps one invariant:
 *
 *   While a file is in the log, nothing changes it but write-back.
 *
 * So a hook that would look at such a file has the pending bytes written first, and one that would
 * change it in another way than by appending takes it out of the log. Any append may bypass the log
 * in the same way: that is slower, but never wrong.
 */
#ifndef ACCEL_SHIM_PERSIST_H
#define ACCEL_SHIM_PERSIST_H

#include <sys/uio.h>

#include "shim/files/table.h"
#include "shim/runtime/settings.h"

/*
 * Whether a hook has to consider the log. Calls made from inside the shim, such as libpmem's, do
 * not.
 */
#define is_logged(fd) (may_be_logged() && file_peek(fd, FILE_LOGGED))
#define may_be_logged() (unlikely(!settings.pmem_off) && !self.depth)

/* What a call does with a logged file: reads it or its size, changes it, or maps it. */
enum use {
	USE_LOOK,
	USE_CHANGE,
	USE_MAP, /* appends would have to show in the mapping at once, so logging ends */
};

/*
 * A file barrier makes a logged file ready for one call that the kernel serves. Only one for
 * USE_CHANGE holds anything once it has begun, so the others need no file_barrier_end().
 */
struct file_barrier {
	struct wal_file *wal_file;
	enum use use;
};

/* The value of @kept for any change but a truncation. */
#define KEEPS_ALL INT64_MAX

/*
 * barrier.c. Each begin function returns 0, after which the caller makes its call and then calls
 * file_barrier_end(), or a negative errno with which the call fails. For a truncation, @kept is the
 * new size, so that records beyond it need not be written.
 */
int file_barrier_begin(struct file_barrier *barrier, int fd, enum use use, off_t kept);
/* @flags may have AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH. */
int file_barrier_begin_path(struct file_barrier *barrier, int directory, const char *path,
			    int flags, enum use use, off_t kept);
/* The barrier for unlink(). It always returns 0, since deleting files must work on a full disk. */
int file_barrier_begin_unlink(struct file_barrier *barrier, int directory, const char *path);
void file_barrier_end(struct file_barrier *barrier);

/* A whole barrier for USE_LOOK: writes back what is pending for @fd. */
int persist_look(int fd);
/* renameat2(). Returns 0 or a negative errno. */
int persist_rename(int from_directory, const char *from, int to_directory, const char *to,
		   unsigned flags);

/* openings.c */

/*
 * Starts tracking @fd, which open() has just returned for @flags, if its file is to be logged.
 * @by_stdio means that libc will use it where no hook sees that.
 */
void persist_note_open(int fd, const char *path, int flags, bool by_stdio);
/* Takes the file of @fd out of the log, because @fd may now be used where no hook sees it. */
void persist_escape(int fd);
/* Writes back what is pending for @fd. Returns the error that close() should report. */
int persist_before_close(int fd);
/*
 * These two surround a call in which libc flushes @fd and closes it. Until that is done the file
 * must stay out of the log, and write-back's own descriptor must stay open, since closing it would
 * drop the program's POSIX record locks.
 */
struct file *persist_keep(int fd);
void persist_let_go(struct file *kept);
/*
 * With @bequeath, clears close-on-exec on write-back's descriptors where closing them would drop
 * record locks that the new program inherits. Without, sets it again after a failed exec.
 */
void persist_bequeath_locks(bool bequeath);
/* Reads the flags of @fd again. F_SETFL has been called on it, inside a barrier. */
void persist_note_flags(int fd);

/* write.c. These return a negative errno. */

/* pwritev2() on a descriptor of a logged file. */
ssize_t persist_write(int fd, const struct iovec *iov, int count, off_t offset, int flags);
/* The system call @number, which is fsync or fdatasync. */
int persist_sync(int fd, long number);

/* life.c */

/*
 * Sets the log up at the shim's start, after settings_read(), and recovers what a crash has left.
 */
void persist_prepare(void);
/* Writes all that is pending to the files. */
void persist_show_all(void);
/* Takes the files whose descriptors a new program is about to inherit out of the log. */
void persist_before_spawn(void);
/*
 * Writes everything back and ends the write-back thread. Writes bypass the log until
 * persist_resume().
 */
void persist_pause(void);
/*
 * As persist_pause(), and also gives up the directory. If it returns false it has done nothing, and
 * no persist_resume() follows.
 */
bool persist_withdraw(void);
void persist_resume(void);
/* Withdraws for good, after which no hook makes a system call for the log. */
void persist_forbid(void);

void persist_after_fork_in_child(void);
/* The shim's descriptors may change their numbers only between these two. */
void persist_hold_descriptors(void);
void persist_release_descriptors(void);

#endif
