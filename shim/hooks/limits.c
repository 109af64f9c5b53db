/* The calls that set or read resource limits. */
#include <unistd.h>

#include "shim/files/limit.h"
#include "shim/hooks/barriers.h"

#define LIMIT_HOOKS(get, set, exchange, type)                                                      \
	EXPORT int get(__rlimit_resource_t resource, type *limit)                                  \
	{                                                                                          \
		return resource == RLIMIT_NOFILE ? READING_LIMIT(REAL(get)(resource, limit))       \
						 : REAL(get)(resource, limit);                     \
	}                                                                                          \
	EXPORT int set(__rlimit_resource_t resource, const type *limit)                            \
	{                                                                                          \
		return LIMITING(0, resource, limit, REAL(set)(resource, limit));                   \
	}                                                                                          \
	EXPORT int exchange(pid_t pid, __rlimit_resource_t resource, const type *limit, type *old) \
	{                                                                                          \
		return LIMITING(pid, resource, limit, REAL(exchange)(pid, resource, limit, old));  \
	}

LIMIT_HOOKS(getrlimit, setrlimit, prlimit, struct rlimit)
LIMIT_HOOKS(getrlimit64, setrlimit64, prlimit64, struct rlimit64)

EXPORT int getdtablesize(void)
{
	return READING_LIMIT(REAL(getdtablesize)());
}

EXPORT long sysconf(int name)
{
	return name == _SC_OPEN_MAX ? READING_LIMIT(REAL(sysconf)(name)) : REAL(sysconf)(name);
}
