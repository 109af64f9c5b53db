/*
 * glibc's older way to register a clean-up. Unlike pthread_cleanup_push() it needs no setjmp() or
 * unwinder, and it runs for longjmp() out of a signal handler as well as for cancellation.
 */
#ifndef ACCEL_SHIM_CLEANUP_H
#define ACCEL_SHIM_CLEANUP_H

#include <pthread.h>

void _pthread_cleanup_push(struct _pthread_cleanup_buffer *buffer, void (*routine)(void *),
			   void *argument);
void _pthread_cleanup_pop(struct _pthread_cleanup_buffer *buffer, int execute);

#endif
