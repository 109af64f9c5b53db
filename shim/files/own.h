/*
 * The shim's own descriptors. They lie at high numbers and are closed on exec. To the program they
 * look closed, and they step aside when it wants their number. All this is under the process lock.
 */
#ifndef ACCEL_SHIM_OWN_H
#define ACCEL_SHIM_OWN_H

#include "shim/files/table.h"

struct own_fd {
	struct file file;
};

/* Returns -1 if it is not open. */
static inline int own_fd(struct own_fd *own)
{
	return load_acquire(&own->file.refs) ? load_relaxed(&own->file.fd) : -1;
}

/* Takes over @fd, which is close-on-exec. On failure it is closed. */
bool own_adopt(struct own_fd *own, int fd);
/* The same, under the number that it has had, which other threads may be using. */
bool own_replace(struct own_fd *own, int fd);
/* Leaves it at its low number: a move would drop the process's record locks on the file. */
void own_adopt_in_place(struct own_fd *own, int fd);
void own_close(struct own_fd *own);

/*
 * The kernel drops a socket that it is passing to a process at its limit. So one number is kept, by
 * a copy of @fd, and is set free just before if there is no other.
 */
void own_keep_reserve(int fd);
void own_spend_reserve(void);

/* Frees the number @fd, which is one of ours. Returns false when there is no other. */
bool own_step_aside(int fd);

#endif
