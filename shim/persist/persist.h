/*
 * The write log, as the rest of the shim sees it (docs/persistence.md). It keeps one invariant:
 *
 *   While a file is in the log, nothing changes it but the digest.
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

/* The shim's own calls, and libpmem's, pass untouched. */
#define is_logged(fd) (may_be_logged() && file_peek(fd, FILE_LOGGED))
#define may_be_logged() (unlikely(!settings.pmem_off) && !self.depth)

enum use {
	USE_LOOK,
	USE_CHANGE,
	USE_MAP, /* appends would have to show in memory at once */
};

/*
 * A file barrier makes a logged file ready for one call that the kernel serves. Only one for
 * USE_CHANGE holds anything once it has begun, so the others need no file_barrier_end().
 */
struct file_barrier {
	struct wal_file *wal_file;
	enum use use;
};

/* For a change that is no truncation. */
#define KEEPS_ALL INT64_MAX

/*
 * barrier.c. On 0, file_barrier_end() must follow. Otherwise the call fails with that negative
 * errno. After a change, the file's first @kept bytes still matter.
 */
int file_barrier_begin(struct file_barrier *barrier, int fd, enum use use, off_t kept);
/* @flags may have AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH. */
int file_barrier_begin_path(struct file_barrier *barrier, int directory, const char *path,
			    int flags, enum use use, off_t kept);
/* Before a name is removed. It gives 0, since deleting is the way out of a full disk. */
int file_barrier_begin_unlink(struct file_barrier *barrier, int directory, const char *path);
void file_barrier_end(struct file_barrier *barrier);

/* A whole barrier for USE_LOOK: writes back what is pending for @fd. */
int persist_look(int fd);
/* renameat2(). Returns 0 or a negative errno. */
int persist_rename(int from_directory, const char *from, int to_directory, const char *to,
		   unsigned flags);

/* openings.c */

/* @fd is new, from open() with @flags. @by_stdio says that no hook will see it used. */
void persist_note_open(int fd, const char *path, int flags, bool by_stdio);
/* From now on @fd may be used where no hook sees it. */
void persist_escape(int fd);
/* Returns the error that close() should report. */
int persist_before_close(int fd);
/*
 * Around a call in which libc flushes @fd and closes it. Until then the file must stay out of the
 * log, and the digest's descriptor open: closing that drops the program's record locks.
 */
struct file *persist_keep(int fd);
void persist_let_go(struct file *kept);
/* For the same locks, has an exec leave the digest's descriptors open, or close them again. */
void persist_bequeath_locks(bool bequeath);
/* F_SETFL has been called, inside a barrier. */
void persist_note_flags(int fd);

/* write.c. These return a negative errno. */

/* pwritev2() on a covered descriptor. */
ssize_t persist_write(int fd, const struct iovec *iov, int count, off_t offset, int flags);
/* The system call @number, which is fsync or fdatasync. */
int persist_sync(int fd, long number);

/* life.c */

/* Follows settings_read(), and recovers what a crash has left. */
void persist_prepare(void);
/* Writes all that is pending to the files. */
void persist_show_all(void);
/* A new program is about to inherit descriptors. */
void persist_before_spawn(void);
/* Digests everything and ends the thread. Writes bypass the log until persist_resume(). */
void persist_pause(void);
/* The same, and gives up the directory. With false it has done nothing, not even paused. */
bool persist_withdraw(void);
void persist_resume(void);
/* Withdraws for good, and leaves all hooks with no system call of their own. */
void persist_forbid(void);

void persist_after_fork_in_child(void);
/* The shim's descriptors may change their numbers only between these two. */
void persist_hold_descriptors(void);
void persist_release_descriptors(void);

#endif
