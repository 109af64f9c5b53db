/*
 * The calls by which a process confines itself. The shim's threads would keep the old privileges,
 * or make the call fail by being there, so elision and the write log pause for them.
 */
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/daemon/pin.h"
#include "shim/files/limit.h"
#include "shim/hooks/hook.h"
#include "shim/process/process.h"

int capset(cap_user_header_t header, cap_user_data_t data);

#define PAUSED(call) PAUSED_IF(true, call)

#define HOOK(before, around, name, parameters, arguments) \
	int name parameters                               \
	{                                                 \
		before;                                   \
		return around(REAL(name) arguments);      \
	}

/* After these, acceld's socket may be out of reach. */
#define DETACHING_HOOK(...) HOOK(process_before_confinement(), __VA_ARGS__)

DETACHING_HOOK(CONFINING, chroot, (const char *path), (path))
DETACHING_HOOK(CONFINING, setuid, (uid_t user), (user))
DETACHING_HOOK(PAUSED, seteuid, (uid_t user), (user))
DETACHING_HOOK(CONFINING, setreuid, (uid_t real, uid_t effective), (real, effective))
DETACHING_HOOK(CONFINING, setresuid, (uid_t real, uid_t effective, uid_t saved),
	       (real, effective, saved))

HOOK(, PAUSED, setgid, (gid_t group), (group))
HOOK(, PAUSED, setegid, (gid_t group), (group))
HOOK(, PAUSED, setregid, (gid_t real, gid_t effective), (real, effective))
HOOK(, PAUSED, setresgid, (gid_t real, gid_t effective, gid_t saved), (real, effective, saved))
HOOK(, PAUSED, setgroups, (size_t count, const gid_t *groups), (count, groups))
HOOK(, PAUSED, initgroups, (const char *user, gid_t group), (user, group))
HOOK(, CONFINING, capset, (cap_user_header_t header, cap_user_data_t data), (header, data))
HOOK(, CONFINING, unshare, (int flags), (flags))
HOOK(, CONFINING, setns, (int fd, int kind), (fd, kind))

int prctl(int option, ...)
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

/* No handler runs in this child, so its copy of our memory must have no lazy page. */
int clone(int (*run)(void *), void *stack, int flags, void *argument, ...)
{
	va_list arguments;
	void *rest[3];

	va_start(arguments, argument);
	for (size_t i = 0; i < ARRAY_SIZE(rest); i++)
		rest[i] = va_arg(arguments, void *);
	va_end(arguments);
	pin_lift();
	if (flags & CLONE_VM && !(flags & CLONE_VFORK))
		elide_forbid(REFUSED_confined);
	return PAUSED_IF(!(flags & CLONE_VM),
			 WITH_LIMIT_PINNED(REAL(clone)(run, stack, flags, argument, rest[0],
						       rest[1], rest[2])));
}
