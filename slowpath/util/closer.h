/*
 * Closers: processes that close descriptors for acceld, and block in its place. They share its
 * memory and its table of descriptors. Threads would not do: no signal ends the wait for a FUSE
 * server, and a process cannot end before all its threads have.
 */
#ifndef ACCEL_CLOSER_H
#define ACCEL_CLOSER_H

#include "common/base/base.h"

struct closer;

/* The event loop calls @on_end when a closer may have ended. SIGTERM must be blocked. */
bool closers_init(void (*on_end)(void));

/* Call it for each descriptor as soon as it is meant for a closer. */
void closer_mark(int fd);
/* Starts a closer, or returns NULL. @fds must stay unchanged until the closer has been reaped. */
struct closer *closer_start(const int *fds, unsigned count);
/* If the closer has ended, frees it and returns true. */
bool closer_reap(struct closer *closer);

/* Closes every descriptor without waiting for any client. acceld can only exit afterwards. */
void closers_finish(void);

#endif
