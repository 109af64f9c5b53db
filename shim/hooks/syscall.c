/* syscall(), which leads to the same hooks as the named functions. */
#include <stdarg.h>
#include <unistd.h>

#include "shim/hooks/serve.h"

/* The shim's waits and logged writes are cancellation points, but syscall() is none. */
static long serve_uncancellably(long number, const long *a)
{
	long result;
	int state;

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
