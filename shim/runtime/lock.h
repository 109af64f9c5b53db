/*
 * The process lock guards all that is slow and private to a process: changes to the descriptor
 * table, and requests to acceld. It is recursive, puts off signals, and is held across fork.
 */
#ifndef ACCEL_SHIM_LOCK_H
#define ACCEL_SHIM_LOCK_H

#include "common/base/lock_order.h"

void process_lock(void);
void process_unlock(void);
/* process_lock(), for a thread whose vfork child may have died with the lock. */
void process_lock_inherit(void);

/*
 * Keeps other threads from taking the lock, but for a second at most. This is for a time in which
 * the program's own code runs, which may wait for one of them.
 */
void process_lock_reserve(void);
/* Does nothing unless this thread has the reservation. */
void process_lock_unreserve(void);

#endif
