/*
 * ACCEL_PIN: a thread gets a CPU of its own when it first has to wait for accel's sockets.
 *
 * New threads and processes inherit their maker's affinity. So the pin is lifted before a thread
 * makes one, and comes back at its next wait.
 */
#ifndef ACCEL_SHIM_PIN_H
#define ACCEL_SHIM_PIN_H

#include <pthread.h>

#include "shim/runtime/settings.h"

/* Call it once the settings are read. */
void pin_prepare(void);

void pin_apply(uint64_t now);
void pin_remove(void);

/* The calling thread has found nothing to do, and is about to yield or sleep. */
static inline void pin_on_wait(uint64_t now)
{
	if (unlikely(settings.pin))
		pin_apply(now);
}

/* The calling thread's affinity is about to be inherited, or asked for. */
static inline void pin_lift(void)
{
	if (unlikely(settings.pin))
		pin_remove();
}

void pin_after_fork_in_child(void);

void pin_lock(void);
void pin_unlock(void);

/*
 * Under that lock: the program has set the affinity of a thread. That is the one with kernel
 * id @id, or with the handle @handle, or with neither a thread that is yet to start.
 */
void pin_note_choice(pid_t id, pthread_t handle, size_t size, const cpu_set_t *cpus);

#endif
