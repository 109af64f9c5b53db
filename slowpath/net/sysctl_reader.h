/* Keeps the stack's copy of the sysctls (slowpath/tcp/sysctls.h) current. */
#ifndef ACCEL_SYSCTL_READER_H
#define ACCEL_SYSCTL_READER_H

#include "slowpath/tcp/stack.h"

/* @interface is the kernel's name for our port, or NULL when there is none. */
void sysctl_reader_init(struct stack *stack, const char *interface);
void sysctl_reader_refresh(struct stack *stack, uint64_t max_age);

#endif
