/* For the files that make up syscall(). Its arguments are in `a`. */
#ifndef ACCEL_SHIM_RAW_H
#define ACCEL_SHIM_RAW_H

#include <sys/mman.h>
#include <unistd.h>

#include "shim/hooks/hook.h"

#define I(n) ((int)a[n])
#define U(n) ((unsigned)a[n])
#define N(n) ((size_t)a[n])
#define P(n) ((void *)a[n])

ALWAYS_INLINE long unhooked(long number, const long *a)
{
	return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

long raw_sigaction(const long *a);

#endif
