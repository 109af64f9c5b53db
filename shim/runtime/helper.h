/*
 * A helper thread is a thread of the shim's own, made with clone() so that libc does not know of
 * it. pthread_create() would call the allocator, which is locked in a child after fork and may be
 * the caller of our hook. It would also make the program stop counting as single-threaded.
 *
 * A helper blocks all signals. Its thread-local storage starts as zeros, not as libc would set it
 * up, so it must not call functions of libc that depend on that storage.
 */
#ifndef ACCEL_SHIM_HELPER_H
#define ACCEL_SHIM_HELPER_H

#include <sys/types.h>

#include "common/base/base.h"

struct helper {
	uint8_t *memory;  /* its stack and thread-local storage, kept for the next start */
	_Atomic pid_t id; /* the kernel clears it when the thread ends */
	pid_t last_id;	  /* a copy of `id` that stays */
};

/* The thread inherits the caller's affinity, so call pin_lift() first. */
bool helper_start(struct helper *helper, int (*run)(void *), void *argument);
/* Returns once the thread, which has been told to end, is gone. */
void helper_join(struct helper *helper);

#endif
