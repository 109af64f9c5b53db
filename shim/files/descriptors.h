/* Closing and copying descriptors. These are called from outside a call. */
#ifndef ACCEL_SHIM_DESCRIPTORS_H
#define ACCEL_SHIM_DESCRIPTORS_H

#include <stdbool.h>

/* Each returns its result or a negative errno. */
long fd_close_range(unsigned first, unsigned last, int flags);
/* Runs the system call @number(@fd, @a, @b), which copies @fd to the lowest free number. */
long fd_copy(long number, int fd, long a, long b);
/* dup3(), but as with dup2() @fd may equal @target. */
long fd_copy_to(int fd, int target, int flags);

/* Whether a regular file holds what is written to it, unlike one in /proc. */
bool fd_is_stored(int fd);

#endif
