/* System calls by inline assembly, with up to six arguments. The shim cannot see them. */
#pragma once

#include <errno.h>
#include <sys/syscall.h>

/* Returns -1 and sets errno on failure, as libc does. */
#define BARE(name, ...) BARE_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define BARE_PADDED(number, a, b, c, d, e, f, ...) \
	bare_call(number,                          \
		  (long[]){ (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f) })

static inline long bare_call(long number, const long with[6])
{
#if defined(__x86_64__)
	register long result __asm__("rax") = number;

	__asm__ volatile("mov 24(%4), %%r10; mov 32(%4), %%r8; mov 40(%4), %%r9; syscall"
			 : "+r"(result)
			 : "D"(with[0]), "S"(with[1]), "d"(with[2]), "r"(with)
			 : "rcx", "r8", "r9", "r10", "r11", "memory");
#elif defined(__aarch64__)
	long result;

	__asm__ volatile(
		"mov x8, %1; ldp x0, x1, [%2]; ldp x2, x3, [%2, 16]; ldp x4, x5, [%2, 32]\n"
		"svc 0; mov %0, x0"
		: "=r"(result)
		: "r"(number), "r"(with)
		: "x0", "x1", "x2", "x3", "x4", "x5", "x8", "memory");
#else
#error "bare_call() needs this architecture's system call instruction"
#endif
	long value = result;

	if (value >= 0)
		return value;
	errno = (int)-value;
	return -1;
}
