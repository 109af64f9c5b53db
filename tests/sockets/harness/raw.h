/* System calls that no preloaded library can see. The shim hooks syscall() too. */
#pragma once

#include <sys/syscall.h>

/* Returns -1 and sets errno on failure, as libc does. */
long raw_call(long number, long first, long second, long third, long fourth, long fifth);

#define RAW(name, first, second, third) \
	raw_call(SYS_##name, (long)(first), (long)(second), (long)(third), 0, 0)
