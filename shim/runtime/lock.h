/*
 * The process lock guards the slow operations on a process's private state, such as changes to the
 * descriptor table and requests to acceld. It is recursive, defers signals (call.h), and is held
 * across fork.
 */
#ifndef ACCEL_SHIM_LOCK_H
#define ACCEL_SHIM_LOCK_H

#include "common/base/lock_order.h"

void process_lock(void);
void process_unlock(void);
/* A number that tells the caller's hold of the lock from all others. It is never 0. */
uint64_t process_lock_holds(void);
/*
 * process_lock() for a thread whose vfork child was killed. If the child died holding the lock,
 * this thread takes it over.
 */
void process_lock_inherit(void);

/*
 * Reserves the lock: other threads cannot take it until process_lock_unreserve(), or for one second
 * at most. Use this instead of holding the lock while the program's own code runs, since that code
 * may wait for another thread that needs the lock.
 */
void process_lock_reserve(void);
/* Whether this thread has the reservation. */
bool process_lock_is_reserved(void);
/* Does nothing unless this thread has the reservation. */
void process_lock_unreserve(void);
/* process_lock() for a helper thread whose work the owner of a reservation may be waiting for. */
void process_lock_past_reservation(void);

#endif
