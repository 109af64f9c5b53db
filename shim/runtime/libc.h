/* The way past our own hooks: libc's functions, and system calls made directly. */
#ifndef ACCEL_SHIM_LIBC_H
#define ACCEL_SHIM_LIBC_H

#include <errno.h>
#include <sys/syscall.h>

#include "common/message.h"

COLD void *real_resolve(void *_Atomic *slot, const char *name);

/* The next definition of a hooked function. It works before any constructor has run. */
#define REAL(name)                                                                            \
	({                                                                                    \
		static void *_Atomic slot_;                                                   \
		void *address_ = load_relaxed(&slot_);                                        \
		(typeof(&(name)))(likely(address_) ? address_ : real_resolve(&slot_, #name)); \
	})

/*
 * Defines @pointer to the same, for the hottest hooks. It starts at a function that looks @name up,
 * so a call through it needs neither a test nor a frame.
 */
#define REAL_POINTER(storage, pointer, type, name, parameters, arguments) \
	static typeof(name) first_##name;                                 \
	storage typeof(name) *_Atomic pointer = first_##name;             \
	static type first_##name parameters                               \
	{                                                                 \
		store_relaxed(&pointer, REAL(name));                      \
		return pointer arguments;                                 \
	}

/* The same for a function of another library, which may be missing or loaded late. */
void *real_if_any(const char *name);

/*
 * sys() makes no call that the program's seccomp filter forbids (seccomp.h). This one does, and is
 * for the calls that the program has asked for.
 */
long unchecked_syscall(long number, long a, long b, long c, long d, long e, long f);

#define UNCHECKED_PAD_(number, a, b, c, d, e, f, ...) \
	unchecked_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define unchecked_sys(...) UNCHECKED_PAD_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

/* Turns a result with a negative errno into libc's form. */
static inline long libc_result(long result)
{
	if (likely(result >= 0))
		return result;
	errno = (int)-result;
	return -1;
}

#endif
