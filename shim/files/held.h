/*
 * On Linux, a call in progress keeps its file open, even if another thread closes the descriptor.
 * One call in the shim may be many system calls, so the shim keeps a copy of the descriptor for it.
 */
#ifndef ACCEL_SHIM_HELD_H
#define ACCEL_SHIM_HELD_H

#include "shim/files/own.h"

/* For the thread whose call uses the file. These four are called inside a call (call.h). */

/*
 * Enters the file or pipe @fd in the table, so that a close by another thread is noticed. @fd is
 * copied only at such a close, since closing a copy drops the process's record locks. Returns NULL
 * if @fd is in the table as another kind, such as a logged file, or if memory is short.
 */
struct file *fd_hold(int fd);
void held_release(struct file *held);
/* Returns a descriptor for one system call, which stays valid until held_unpin(). */
int held_pin(struct file *held);
void held_unpin(struct file *held);

/* For the thread that closes. */

/* Keeps a copy of @fd, the last descriptor of @file, until the last call on @file has ended. */
void file_keep_open(struct file *file, int fd);
/* Waits until no thread is about to use the number that @held has just lost in the table. */
void held_await_unpinned(struct file *held);
/* Between the two steps of a move (own.h): has calls use the new numbers of those copies. */
void held_follow_moves(void);

/* Closes what was kept open for the parent's other threads, which the child does not have. */
void held_after_fork_in_child(void);

#endif
