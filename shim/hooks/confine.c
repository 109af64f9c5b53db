/* The calls by which a process changes its credentials or confines itself, and clone(). */
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/hooks/hook.h"
#include "shim/process/process.h"

int capset(cap_user_header_t header, cap_user_data_t data);

#define CONFINING_HOOK(change, name, parameters, arguments)                \
	EXPORT int name parameters                                         \
	{                                                                  \
		struct paused paused = process_before_confinement(change); \
		int result = REAL(name) arguments;                         \
		process_resume(paused);                                    \
		return result;                                             \
	}

CONFINING_HOOK(CONFINE_ROOT_DIRECTORY, chroot, (const char *path), (path))
CONFINING_HOOK(CONFINE_EFFECTIVE_USER, seteuid, (uid_t user), (user))
CONFINING_HOOK(CONFINE_USER, setuid, (uid_t user), (user))
CONFINING_HOOK(CONFINE_USER, setreuid, (uid_t real, uid_t effective), (real, effective))
CONFINING_HOOK(CONFINE_USER, setresuid, (uid_t real, uid_t effective, uid_t saved),
	       (real, effective, saved))
CONFINING_HOOK(CONFINE_GROUPS, setgid, (gid_t group), (group))
CONFINING_HOOK(CONFINE_GROUPS, setegid, (gid_t group), (group))
CONFINING_HOOK(CONFINE_GROUPS, setregid, (gid_t real, gid_t effective), (real, effective))
CONFINING_HOOK(CONFINE_GROUPS, setresgid, (gid_t real, gid_t effective, gid_t saved),
	       (real, effective, saved))
CONFINING_HOOK(CONFINE_GROUPS, setgroups, (size_t count, const gid_t *groups), (count, groups))
CONFINING_HOOK(CONFINE_GROUPS, initgroups, (const char *user, gid_t group), (user, group))
CONFINING_HOOK(CONFINE_RIGHTS, capset, (cap_user_header_t header, cap_user_data_t data),
	       (header, data))
CONFINING_HOOK(CONFINE_NAMESPACES, unshare, (int flags), (flags))
CONFINING_HOOK(CONFINE_NAMESPACES, setns, (int fd, int kind), (fd, kind))

EXPORT int prctl(int option, ...)
{
	long a[5] = { option };
	va_list arguments;

	va_start(arguments, option);
	for (size_t i = 1; i < ARRAY_SIZE(a); i++)
		a[i] = va_arg(arguments, long);
	va_end(arguments);
	if (option == PR_SET_SECCOMP)
		return (int)libc_result(process_set_seccomp(SYS_prctl, a));
	return REAL(prctl)(option, a[1], a[2], a[3], a[4]);
}

EXPORT int clone(int (*run)(void *), void *stack, int flags, void *argument, ...)
{
	va_list arguments;
	struct paused paused;
	void *rest[3];
	int child;

	va_start(arguments, argument);
	for (size_t i = 0; i < ARRAY_SIZE(rest); i++)
		rest[i] = va_arg(arguments, void *);
	va_end(arguments);
	paused = process_before_clone(flags);
	child = REAL(clone)(run, stack, flags, argument, rest[0], rest[1], rest[2]);
	process_resume(paused);
	return child;
}
