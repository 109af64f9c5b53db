/* syscall(), which leads to the same hooks as the named functions. */
#include <stdarg.h>
#include <unistd.h>

#include "shim/hooks/serve.h"

static bool opens_a_file(long number)
{
#ifdef SYS_open
	if (number == SYS_open || number == SYS_creat)
		return true;
#endif
	return number == SYS_openat || number == SYS_openat2;
}

/*
 * The shim's waits and logged writes are cancellation points, but syscall() is none. An open has no
 * such point, and keeps the cancel state because it may block for good on a FIFO.
 */
static long serve_uncancellably(long number, const long *a)
{
	long result;
	int state;

	if (opens_a_file(number))
		return serve_by_number(number, a);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	result = serve_by_number(number, a);
	pthread_setcancelstate(state, NULL);
	return result;
}

EXPORT long syscall(long number, ...)
{
	va_list arguments;
	long a[6];

	va_start(arguments, number);
	for (size_t i = 0; i < ARRAY_SIZE(a); i++)
		a[i] = va_arg(arguments, long);
	va_end(arguments);
	/* Process calls keep the cancel state: a vfork child's exec would never restore it. */
	return SERVED_OR(is_served_by_number(number) ? serve_uncancellably(number, a)
						     : serve_process_call(number, a),
			 REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]));
}
