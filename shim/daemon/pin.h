/*
 * ACCEL_PIN: a thread gets a CPU of its own when it first has to wait for accel's sockets.
 *
 * New threads and processes inherit their creator's affinity. So the pin is lifted before a thread
 * creates one, and comes back at that thread's next wait.
 */
#ifndef ACCEL_SHIM_PIN_H
#define ACCEL_SHIM_PIN_H

#include <pthread.h>

#include "shim/runtime/settings.h"

/* Call it once the settings are read. */
void pin_prepare(void);

/* The slow paths of the two functions below. */
void pin_apply(uint64_t now);
void pin_remove(void);

/* The calling thread has found nothing to do, and is about to yield or sleep. */
static inline void pin_on_wait(uint64_t now)
{
	if (unlikely(settings.pin))
		pin_apply(now);
}

/* Restores the calling thread's original affinity, which is about to be inherited or read. */
static inline void pin_lift(void)
{
	if (unlikely(settings.pin))
		pin_remove();
}

void pin_after_fork_in_child(void);

void pin_lock(void);
void pin_unlock(void);

/*
 * Records that the program has set a thread's affinity to @cpus. The thread is named by its kernel
 * id @id or by @handle. Both are 0 for a thread that is yet to start.
 */
void pin_note_choice(pid_t id, pthread_t handle, size_t size, const cpu_set_t *cpus);

#endif
