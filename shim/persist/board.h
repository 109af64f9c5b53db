/*
 * The board is the shared page of the log's lock file. Other processes under the shim use it to ask
 * the log's owner to write a file back, or to take it out of the log. Only the same user can write
 * to it, and nothing in it is used as an index or a length.
 */
#ifndef ACCEL_SHIM_PERSIST_BOARD_H
#define ACCEL_SHIM_PERSIST_BOARD_H

#include "shim/runtime/mutex.h"
#include "wlog/directory.h"
#include "wlog/format.h"

struct board {
	_Atomic int32_t owner;	   /* the owner's process id */
	_Atomic uint32_t doorbell; /* the futex on which the owner's write-back thread sleeps */
	/*
	 * The numbers of the last request and the last answer. An answer means that all pending
	 * bytes are in their files, and that each `wanted` file has left the log.
	 */
	_Atomic uint32_t asked, answered;
	struct board_entry {
		/* Of the file with this number in the log, or 0. */
		_Atomic uint64_t device, inode;
		_Atomic uint32_t wanted;
	} files[WLOG_FILES];
};

_Static_assert(sizeof(struct board) <= WLOG_LOCK_BYTES, "it fits");

/* NULL until this process has opened the log's directory. Children inherit the mapping. */
extern struct board *_Atomic the_board;

static inline void board_ring(struct board *board)
{
	atomic_fetch_add(&board->doorbell, 1);
	sys(SYS_futex, &board->doorbell, FUTEX_WAKE, INT_MAX);
}

#endif
