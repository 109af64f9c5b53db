/*
 * The bound on waiting for acceld, which may be stopped, hung or overloaded.
 *
 * All the waits within one hold of the process lock share LONGEST_DAEMON_WAIT. When that runs out,
 * acceld counts as stalled, and nothing waits for it until it has shown that it runs again.
 */
#ifndef ACCEL_SHIM_STALL_H
#define ACCEL_SHIM_STALL_H

#include "common/base/base.h"

/* This leaves a call that has waited time to do its own work within 100 ms. */
#define LONGEST_DAEMON_WAIT (80 * MILLISECOND)

/* It takes no lock, and makes a system call only during a stall. */
bool daemon_is_stalled(void);

/*
 * Waits for @events or a hang-up on @control, which is a connection to acceld. Returns false if the
 * time has run out. During a stall it only looks. It needs the process lock.
 */
bool daemon_await(int control, short events);
/* The same with no lock, for a wait that has the whole of the time to itself. */
bool daemon_await_unlocked(int control, short events);
/* As daemon_await(), for a condition that cannot be polled. It sleeps for a millisecond. */
bool daemon_nap(void);

/* Gives the present hold of the process lock at least @time for its waits. */
void daemon_allow_wait(uint64_t time);

/* Opens or closes the connection by which the end of a stall is seen. It needs the process lock. */
void daemon_watch_stall(void);

#endif
