/*
 * The shim's own descriptors. They are closed on exec, and to the program they look closed.
 *
 * A program should get the numbers that it would get on Linux, and as many. So the shim's lie at
 * FD_SETSIZE or above, and move further up as the program's approach them, in the end past the soft
 * limit. They start no higher because fork copies the kernel's table up to the highest in use. Only
 * where the hard limit leaves no room do they take the last numbers below the soft limit.
 *
 * All of this needs the process lock, unless a comment says otherwise.
 */
#ifndef ACCEL_SHIM_OWN_H
#define ACCEL_SHIM_OWN_H

#include "shim/files/table.h"

struct own_fd {
	struct file file;
	/* Its owner sets this if every use is under the process lock or own_pin(). */
	bool movable;
	/* Its owner sets this if a forked child must not keep it open. */
	bool closed_at_fork;
};

/* Returns -1 if it is not open. Without the process lock the answer is only a hint. */
static inline int own_fd(struct own_fd *own)
{
	return atomic_load(&own->file.refs) ? atomic_load(&own->file.fd) : -1;
}

/*
 * own_fd() for one system call without the process lock. Unless it returns -1, the number stays
 * valid until own_unpin(). The thread must not wait for the process lock in between.
 */
int own_pin(struct own_fd *own);

static inline void own_unpin(struct own_fd *own)
{
	atomic_fetch_sub(&own->file.refs, 1);
}

/* Makes the system call @number, which is read or write, on a pinned descriptor. */
long own_transfer(long number, struct own_fd *own, const void *buffer, size_t size);

/* Makes @own a copy of @fd, which stays open. */
bool own_copy(struct own_fd *own, int fd);
/* Takes over @fd, which is close-on-exec. On failure it is closed. */
bool own_adopt(struct own_fd *own, int fd);
/* As own_adopt(), but @own keeps its number if it can, since other threads may be using that. */
bool own_replace(struct own_fd *own, int fd);
/* Takes over @fd at its low number. A move would drop the process's record locks on the file. */
void own_adopt_in_place(struct own_fd *own, int fd);
void own_close(struct own_fd *own);

/* dup3(), where @target may lie at or above the soft limit. */
long own_dup_beyond_limit(int fd, int target, int flags);

/*
 * Makes the kernel's table long enough for the shim's descriptors, by way of a copy of @fd. In a
 * process with threads that takes an RCU grace period, some 20 ms, which no request should wait
 * for.
 */
void own_lengthen_table(int fd);

/* Whether one more descriptor, which the shim could do without, would leave the program enough. */
bool own_has_room(void);

/*
 * The kernel drops a socket that acceld sends to a process that is at its descriptor limit. So
 * own_spend_reserve() makes a number free if none is, and own_keep_reserve() takes it back. They
 * raise and restore the soft limit, or where that is not possible, close and open a copy of @fd.
 */
void own_keep_reserve(int fd);
void own_spend_reserve(void);
/* Closes the copy that own_keep_reserve() may have made. */
void own_drop_reserve(void);

/* Once the program is given this number or a higher one, the shim's are about to be in its way. */
extern _Atomic int own_crowded_from;

/* Reads the descriptor limit again. */
void own_heed_limit(void);

/*
 * A move has two steps. The first gives a descriptor a new number, and the second closes the old
 * ones. In between, the caller must get sleeping threads off the old numbers.
 */

/* Begins to free the number @fd, which is one of ours. Returns false when there is no other. */
bool own_begin_move(int fd);
/* Begins to move all that are in the way of a program that has reached @fd. False if none moves. */
bool own_begin_retreat(int fd);
void own_finish_moves(void);

/* Whether the program, having reached @fd, is about to run out of numbers because of ours. */
bool own_would_crowd_out(int fd);

/* Whether the shim has made the kernel's table longer than FD_SETSIZE. It needs no lock. */
bool own_has_lengthened_table(void);

#endif
