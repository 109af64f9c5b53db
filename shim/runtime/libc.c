#include "shim/runtime/libc.h"

#include <dlfcn.h>
#include <linux/futex.h>

#include "shim/runtime/seccomp.h"
#include "shim/runtime/symbols.h"

void *real_resolve(void *_Atomic *slot, const char *name)
{
	void *address = symbol_next(name).address;

	store_relaxed(slot, address);
	return address;
}

void *libc_resolve(void *_Atomic *slot, const char *name)
{
	void *address = symbol_in_libc(name);

	store_relaxed(slot, address);
	return address;
}

void *real_if_any(const char *name)
{
	int saved = errno;
	void *address = dlsym(RTLD_NEXT, name);

	errno = saved;
	return address;
}

long raw_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	/*
	 * Private futex waits and wakes always go through. Our mutexes need them only when threads
	 * contend, and a filter that lets libc's mutexes work must allow them.
	 */
	if (unlikely(!seccomp_allows(number)) &&
	    !(number == SYS_futex && (b == FUTEX_WAIT_PRIVATE || b == FUTEX_WAKE_PRIVATE)))
		return -ENOSYS;
	return unchecked_syscall(number, a, b, c, d, e, f);
}

long unchecked_syscall(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#elif defined(__aarch64__)
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
	register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
	register long x5 __asm__("x5") = f;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
			 : "memory");
	return x0;
#else
#error "the shim supports x86-64 and arm64"
#endif
}
