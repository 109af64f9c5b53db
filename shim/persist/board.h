/*
 * The page of the lock file, by which the other processes under the shim reach the owner. It is the
 * user's own, and nothing in it is used as an index or a length.
 */
#ifndef ACCEL_SHIM_PERSIST_BOARD_H
#define ACCEL_SHIM_PERSIST_BOARD_H

#include "shim/runtime/mutex.h"
#include "wlog/directory.h"
#include "wlog/format.h"

struct board {
	_Atomic int32_t owner;	   /* its process id */
	_Atomic uint32_t doorbell; /* of its digest's thread */
	/* Numbered. An answer says that the bytes are shown, and wanted files let go. */
	_Atomic uint32_t asked, answered;
	struct listing {
		_Atomic uint64_t device, inode; /* 0 if there is none */
		_Atomic uint32_t wanted;
	} files[WLOG_FILES];
};

_Static_assert(sizeof(struct board) <= WLOG_LOCK_BYTES, "it fits");

/* NULL until the directory has been visited. Children inherit it. */
extern struct board *_Atomic the_board;

static inline void board_ring(struct board *board)
{
	atomic_fetch_add(&board->doorbell, 1);
	sys(SYS_futex, &board->doorbell, FUTEX_WAKE, INT_MAX);
}

#endif
