/* The calls that set or read resource limits. */
#include <unistd.h>

#include "shim/files/limit.h"
#include "shim/hooks/serve.h"
#include "shim/process/process.h"

long serve_getrlimit(enum front front, int resource, struct rlimit *limit)
{
	if (resource != RLIMIT_NOFILE)
		return USE_KERNEL;
	return READING_LIMIT(PASS_ON(front, getrlimit, resource, limit));
}

EXPORT int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
	return SERVED_OR(serve_getrlimit(FRONT_LIBC, resource, limit),
			 REAL(getrlimit)(resource, limit));
}

long serve_setrlimit(enum front front, int resource, const struct rlimit *limit)
{
	struct limit_change change = process_before_limit(0, resource, limit);
	long result = PASS_ON(front, setrlimit, resource, limit);

	process_after_limit(change);
	return result;
}

EXPORT int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
	return (int)libc_result(serve_setrlimit(FRONT_LIBC, resource, limit));
}

long serve_prlimit64(enum front front, pid_t pid, int resource, const struct rlimit *limit,
		     struct rlimit *old)
{
	struct limit_change change = process_before_limit(pid, resource, limit);
	long result = PASS_ON_AS(front, prlimit, SYS_prlimit64, pid, resource, limit, old);

	process_after_limit(change);
	return result;
}

EXPORT int prlimit(pid_t pid, __rlimit_resource_t resource, const struct rlimit *limit,
		   struct rlimit *old)
{
	return (int)libc_result(serve_prlimit64(FRONT_LIBC, pid, resource, limit, old));
}

_Static_assert(sizeof(struct rlimit64) == sizeof(struct rlimit), "the two differ only in name");

EXPORT int getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
	return getrlimit(resource, (struct rlimit *)limit);
}

EXPORT int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit)
{
	return setrlimit(resource, (const struct rlimit *)limit);
}

EXPORT int prlimit64(pid_t pid, __rlimit_resource_t resource, const struct rlimit64 *limit,
		     struct rlimit64 *old)
{
	return prlimit(pid, resource, (const struct rlimit *)limit, (struct rlimit *)old);
}

/* In these two, libc reads the descriptor limit past the hooks. */

EXPORT int getdtablesize(void)
{
	return READING_LIMIT(REAL(getdtablesize)());
}

EXPORT long sysconf(int name)
{
	return name == _SC_OPEN_MAX ? READING_LIMIT(REAL(sysconf)(name)) : REAL(sysconf)(name);
}
