/* The way past our own hooks: libc's functions, and system calls made directly. */
#ifndef ACCEL_SHIM_LIBC_H
#define ACCEL_SHIM_LIBC_H

#include <errno.h>
#include <sys/syscall.h>

#include "common/message.h"

struct real_function {
	const char *name;
	void *_Atomic address;
};

void *real_resolve(struct real_function *function);

/* Looks up every REAL() now, since a signal handler or a vfork child must not run the linker. */
void real_resolve_all(void);

#define REAL_IN_(name, ...)                                                            \
	({                                                                             \
		static struct real_function real_ __VA_ARGS__ = { #name };             \
		void *address_ = load_relaxed(&real_.address);                         \
		(typeof(&(name)))(likely(address_) ? address_ : real_resolve(&real_)); \
	})

/* The next definition of a hooked function. It works before any constructor has run. */
#define REAL(name) REAL_IN_(name, __attribute__((section("accel_reals"), used)))

/* The same for a function that may not exist, where a failed look-up would allocate. */
#define REAL_IF_ANY(name) REAL_IN_(name, )

/* Turns a result with a negative errno into libc's form. */
static inline long libc_result(long result)
{
	if (likely(result >= 0))
		return result;
	errno = (int)-result;
	return -1;
}

#endif
