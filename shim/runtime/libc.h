/* How the shim bypasses its own hooks: by calling libc's definitions, or the kernel directly. */
#ifndef ACCEL_SHIM_LIBC_H
#define ACCEL_SHIM_LIBC_H

#include <errno.h>
#include <sys/syscall.h>

#include "common/base/message.h"

/* Makes a function visible to the program. Nothing else lists what libaccel.so exports. */
#define EXPORT __attribute__((visibility("default")))

COLD void *real_resolve(void *_Atomic *slot, const char *name);
COLD void *libc_resolve(void *_Atomic *slot, const char *name);

/* A pointer to the function @name, which @resolve looks up at the first use. */
#define RESOLVED(resolve, name)                                                          \
	({                                                                               \
		static void *_Atomic slot_;                                              \
		void *address_ = load_relaxed(&slot_);                                   \
		(typeof(&(name)))(likely(address_) ? address_ : resolve(&slot_, #name)); \
	})

/*
 * The next definition of a hooked function, to which a hook passes the program's call. It works
 * before the shim's constructor has run.
 */
#define REAL(name) RESOLVED(real_resolve, name)
/* libc's own definition, past any other library's, for the shim's calls (imports.c). */
#define LIBC(name) RESOLVED(libc_resolve, name)

/*
 * Defines @pointer, a pointer to the function that the expression @target yields, for the hottest
 * hooks. At first it points to a stub, which evaluates @target and stores the result. So a call
 * through it needs neither a test nor a stack frame.
 */
#define LAZY_POINTER(storage, pointer, target, type, parameters, arguments) \
	static type first_##pointer parameters;                             \
	storage typeof(first_##pointer) *_Atomic pointer = first_##pointer; \
	static type first_##pointer parameters                              \
	{                                                                   \
		store_relaxed(&pointer, target);                            \
		return pointer arguments;                                   \
	}

#define REAL_POINTER(storage, pointer, type, name, parameters, arguments) \
	LAZY_POINTER(storage, pointer, REAL(name), type, parameters, arguments)

/* As REAL(), for a function of another library, which may be missing or loaded late. */
void *real_if_any(const char *name);

/*
 * A system call that skips the seccomp check of sys() (seccomp.h). It is for the calls that the
 * program itself has asked for, which its filter must judge.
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
