/*
 * The functions of libc that the shim calls for its own work.
 *
 * An ordinary import binds to the first definition in the process. That may be the program's, a
 * sanitizer's or libfaketime's, and may stop the clock, allocate, call a hook, or need state that a
 * helper thread lacks. So the shim defines each name itself, as a jump to libc's own definition.
 * These definitions are not exported, and an end-to-end test lists the imports that may
 * remain.
 */
#include <fnmatch.h>
#include <limits.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "shim/runtime/libc.h"
#include "shim/runtime/seccomp.h"

/*
 * The compiler generates calls to some of these functions late in link-time optimisation, when it
 * would already have dropped a definition that seemed unused.
 */
#define KEPT __attribute__((used))

#define FROM_LIBC(type, name, parameters, arguments) \
	KEPT type name parameters                    \
	{                                            \
		return LIBC(name) arguments;         \
	}

/* clang-format off */
FROM_LIBC(int, fileno, (FILE *stream), (stream))
FROM_LIBC(int, fnmatch, (const char *pattern, const char *name, int flags), (pattern, name, flags))
FROM_LIBC(unsigned long, getauxval, (unsigned long type), (type))
FROM_LIBC(int, getpagesize, (void), ())
FROM_LIBC(void *, memccpy, (void *to, const void *from, int end, size_t n), (to, from, end, n))
FROM_LIBC(void *, memchr, (const void *bytes, int byte, size_t n), (bytes, byte, n))
FROM_LIBC(int, memcmp, (const void *a, const void *b, size_t n), (a, b, n))
FROM_LIBC(void *, memset, (void *bytes, int byte, size_t n), (bytes, byte, n))
FROM_LIBC(locale_t, newlocale, (int mask, const char *name, locale_t base), (mask, name, base))
FROM_LIBC(int, pthread_attr_getaffinity_np, (const pthread_attr_t *of, size_t n, cpu_set_t *cpus),
	  (of, n, cpus))
FROM_LIBC(int, pthread_setcancelstate, (int state, int *old), (state, old))
FROM_LIBC(int, pthread_setcanceltype, (int type, int *old), (type, old))
FROM_LIBC(int, sched_getcpu, (void), ())
FROM_LIBC(char *, secure_getenv, (const char *name), (name))
FROM_LIBC(char *, stpcpy, (char *to, const char *from), (to, from))
FROM_LIBC(int, strcasecmp, (const char *a, const char *b), (a, b))
FROM_LIBC(char *, strchr, (const char *text, int letter), (text, letter))
FROM_LIBC(int, strcmp, (const char *a, const char *b), (a, b))
FROM_LIBC(size_t, strcspn, (const char *text, const char *letters), (text, letters))
FROM_LIBC(size_t, strlen, (const char *text), (text))
FROM_LIBC(int, strncasecmp, (const char *a, const char *b, size_t n), (a, b, n))
FROM_LIBC(int, strncmp, (const char *a, const char *b, size_t n), (a, b, n))
FROM_LIBC(size_t, strnlen, (const char *text, size_t n), (text, n))
FROM_LIBC(char *, strrchr, (const char *text, int letter), (text, letter))
FROM_LIBC(size_t, strspn, (const char *text, const char *letters), (text, letters))
FROM_LIBC(char *, strstr, (const char *text, const char *part), (text, part))
FROM_LIBC(long, strtol, (const char *text, char **end, int base), (text, end, base))
FROM_LIBC(unsigned long, strtoul, (const char *text, char **end, int base), (text, end, base))
FROM_LIBC(unsigned long long, strtoull, (const char *text, char **end, int base), (text, end, base))
FROM_LIBC(locale_t, uselocale, (locale_t locale), (locale))
FROM_LIBC(int, vsnprintf, (char *to, size_t room, const char *format, va_list values),
	  (to, room, format, values))
/* clang-format on */

KEPT int snprintf(char *to, size_t room, const char *format, ...)
{
	va_list values;
	int length;

	va_start(values, format);
	length = vsnprintf(to, room, format, values);
	va_end(values);
	return length;
}

KEPT int sprintf(char *to, const char *format, ...)
{
	va_list values;
	int length;

	va_start(values, format);
	length = vsnprintf(to, INT_MAX, format, values);
	va_end(values);
	return length;
}

/*
 * CLOCK_MONOTONIC may need a system call or the CPU's time-stamp counter, and seccomp's strict mode
 * forbids both. The vDSO reads the coarse clock from memory.
 */
int clock_gettime(clockid_t clock, struct timespec *now)
{
	if (unlikely(!seccomp_allows(SYS_clock_gettime)) && clock == CLOCK_MONOTONIC)
		clock = CLOCK_MONOTONIC_COARSE;
	return LIBC(clock_gettime)(clock, now);
}
