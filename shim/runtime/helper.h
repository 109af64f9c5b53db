/*
 * A thread of the shim's own. libc does not know it: pthread_create() would call the allocator,
 * which is locked in a child after fork and may be the caller of our hook, and the program would
 * stop counting as single-threaded. It blocks all signals, and its thread-local storage is zeros.
 */
#ifndef ACCEL_SHIM_HELPER_H
#define ACCEL_SHIM_HELPER_H

#include <sys/types.h>

#include "common/base/base.h"

struct helper {
	uint8_t *home;	  /* kept for the next start */
	_Atomic pid_t id; /* the kernel clears it when the thread ends */
	pid_t last_id;
};

/* The thread inherits the caller's affinity, so call pin_lift() first. */
bool helper_start(struct helper *helper, int (*run)(void *), void *argument);
/* Returns once the thread, which has been told to end, is gone. */
void helper_join(struct helper *helper);

#endif
