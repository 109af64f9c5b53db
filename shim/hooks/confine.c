/*
 * The calls by which a process changes its credentials or confines itself.
 *
 * libc's functions change the credentials of every thread, and the system calls only those of the
 * caller. PASS_ON() keeps that difference.
 */
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/hooks/serve.h"
#include "shim/process/process.h"

int capset(cap_user_header_t header, cap_user_data_t data);

/* Yields the result of @call, which is negative if it has failed. */
#define CONFINING(change, call)                                                         \
	({                                                                              \
		const struct confining confining_ = process_before_confinement(change); \
		__auto_type result_ = (call);                                           \
		process_after_confinement(&confining_, result_ >= 0);                   \
		result_;                                                                \
	})

long serve_setuid(enum front front, uid_t user)
{
	return CONFINING(CONFINE_USER, PASS_ON(front, setuid, user));
}

EXPORT int setuid(uid_t user)
{
	return (int)libc_result(serve_setuid(FRONT_LIBC, user));
}

long serve_setreuid(enum front front, uid_t real, uid_t effective)
{
	return CONFINING(CONFINE_USER, PASS_ON(front, setreuid, real, effective));
}

EXPORT int setreuid(uid_t real, uid_t effective)
{
	return (int)libc_result(serve_setreuid(FRONT_LIBC, real, effective));
}

long serve_setresuid(enum front front, uid_t real, uid_t effective, uid_t saved)
{
	return CONFINING(CONFINE_USER, PASS_ON(front, setresuid, real, effective, saved));
}

EXPORT int setresuid(uid_t real, uid_t effective, uid_t saved)
{
	return (int)libc_result(serve_setresuid(FRONT_LIBC, real, effective, saved));
}

long serve_setgid(enum front front, gid_t group)
{
	return CONFINING(CONFINE_GROUPS, PASS_ON(front, setgid, group));
}

EXPORT int setgid(gid_t group)
{
	return (int)libc_result(serve_setgid(FRONT_LIBC, group));
}

long serve_setregid(enum front front, gid_t real, gid_t effective)
{
	return CONFINING(CONFINE_GROUPS, PASS_ON(front, setregid, real, effective));
}

EXPORT int setregid(gid_t real, gid_t effective)
{
	return (int)libc_result(serve_setregid(FRONT_LIBC, real, effective));
}

long serve_setresgid(enum front front, gid_t real, gid_t effective, gid_t saved)
{
	return CONFINING(CONFINE_GROUPS, PASS_ON(front, setresgid, real, effective, saved));
}

EXPORT int setresgid(gid_t real, gid_t effective, gid_t saved)
{
	return (int)libc_result(serve_setresgid(FRONT_LIBC, real, effective, saved));
}

long serve_setgroups(enum front front, size_t count, const gid_t *groups)
{
	return CONFINING(CONFINE_GROUPS, PASS_ON(front, setgroups, count, groups));
}

EXPORT int setgroups(size_t count, const gid_t *groups)
{
	return (int)libc_result(serve_setgroups(FRONT_LIBC, count, groups));
}

/* These three are no system calls. libc builds them on those above, past the hooks. */

EXPORT int seteuid(uid_t user)
{
	return CONFINING(CONFINE_EFFECTIVE_USER, REAL(seteuid)(user));
}

EXPORT int setegid(gid_t group)
{
	return CONFINING(CONFINE_GROUPS, REAL(setegid)(group));
}

EXPORT int initgroups(const char *user, gid_t group)
{
	return CONFINING(CONFINE_GROUPS, REAL(initgroups)(user, group));
}

long serve_chroot(enum front front, const char *path)
{
	return CONFINING(CONFINE_ROOT_DIRECTORY, PASS_ON(front, chroot, path));
}

EXPORT int chroot(const char *path)
{
	return (int)libc_result(serve_chroot(FRONT_LIBC, path));
}

long serve_unshare(enum front front, int flags)
{
	const int harmless =
		CLONE_FILES | CLONE_FS | CLONE_SYSVSEM | CLONE_THREAD | CLONE_SIGHAND | CLONE_VM;

	return CONFINING(flags & ~harmless ? CONFINE_NAMESPACES : CONFINE_NOTHING,
			 PASS_ON(front, unshare, flags));
}

EXPORT int unshare(int flags)
{
	return (int)libc_result(serve_unshare(FRONT_LIBC, flags));
}

long serve_setns(enum front front, int fd, int kind)
{
	return CONFINING(CONFINE_NAMESPACES, PASS_ON(front, setns, fd, kind));
}

EXPORT int setns(int fd, int kind)
{
	return (int)libc_result(serve_setns(FRONT_LIBC, fd, kind));
}

long serve_capset(enum front front, cap_user_header_t header, cap_user_data_t data)
{
	return CONFINING(CONFINE_RIGHTS, PASS_ON(front, capset, header, data));
}

EXPORT int capset(cap_user_header_t header, cap_user_data_t data)
{
	return (int)libc_result(serve_capset(FRONT_LIBC, header, data));
}

/* libc has no function for this call. */
long serve_landlock_restrict_self(int ruleset, unsigned flags)
{
	return CONFINING(CONFINE_RIGHTS, unchecked_sys(SYS_landlock_restrict_self, ruleset, flags));
}

/* libc has no function for this call. */
long serve_seccomp(const long *arguments)
{
	return process_set_seccomp(SYS_seccomp, arguments);
}

long serve_prctl(const long *arguments)
{
	return (int)arguments[0] == PR_SET_SECCOMP ? process_set_seccomp(SYS_prctl, arguments)
						   : USE_KERNEL;
}

EXPORT int prctl(int option, ...)
{
	long a[5] = { option };
	va_list arguments;

	va_start(arguments, option);
	for (size_t i = 1; i < ARRAY_SIZE(a); i++)
		a[i] = va_arg(arguments, long);
	va_end(arguments);
	return SERVED_OR(serve_prctl(a), REAL(prctl)(option, a[1], a[2], a[3], a[4]));
}
