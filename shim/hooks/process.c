/* fork, exec and spawn. */
#include "shim/process/process.h"

#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/files/limit.h"
#include "shim/hooks/hook.h"

/* Runs @before, and then libc's function with the same arguments. */
#define HOOK_BEFORE(before, type, name, parameters, arguments) \
	type name parameters                                   \
	{                                                      \
		before;                                        \
		return REAL(name) arguments;                   \
	}

#define SPAWNING_HOOK(type, name, parameters, arguments)        \
	type name parameters                                    \
	{                                                       \
		process_before_exec();                          \
		return WITH_LIMIT_PINNED(REAL(name) arguments); \
	}

/* Returns whether the write log has been withdrawn. */
static bool before_exec(void)
{
	bool withdrawn = persist_withdraw();

	process_before_exec();
	/* A vfork child now lets its parent's other threads go on (vfork.c). */
	process_lock_unreserve();
	if (withdrawn)
		persist_bequeath_locks(true);
	return withdrawn;
}

#define EXEC_HOOK(type, name, parameters, arguments)                   \
	type name parameters                                           \
	{                                                              \
		bool withdrawn = before_exec();                        \
		type result = WITH_LIMIT_PINNED(REAL(name) arguments); \
		if (withdrawn) {                                       \
			persist_bequeath_locks(false);                 \
			persist_resume();                              \
		}                                                      \
		return result;                                         \
	}

typedef char *const strings[];

EXEC_HOOK(int, execve, (const char *path, strings argv, strings envp), (path, argv, envp))
EXEC_HOOK(int, execv, (const char *path, strings argv), (path, argv))
EXEC_HOOK(int, execvp, (const char *file, strings argv), (file, argv))
EXEC_HOOK(int, execvpe, (const char *file, strings argv, strings envp), (file, argv, envp))
EXEC_HOOK(int, fexecve, (int fd, strings argv, strings envp), (fd, argv, envp))
EXEC_HOOK(int, execveat, (int fd, const char *path, strings argv, strings envp, int flags),
	  (fd, path, argv, envp, flags))
SPAWNING_HOOK(FILE *, popen, (const char *command, const char *mode), (command, mode))

#define SPAWN_HOOK(name)                                                                         \
	SPAWNING_HOOK(int, name,                                                                 \
		      (pid_t * pid, const char *path, const posix_spawn_file_actions_t *actions, \
		       const posix_spawnattr_t *attributes, strings argv, strings envp),         \
		      (pid, path, actions, attributes, argv, envp))

SPAWN_HOOK(posix_spawn)
SPAWN_HOOK(posix_spawnp)

/* The list of actions is opaque, so this is the last chance to see the descriptor. */
HOOK_BEFORE(fd_escape(fd, REASON_exec), int, posix_spawn_file_actions_adddup2,
	    (posix_spawn_file_actions_t * actions, int fd, int target), (actions, fd, target))

/* The exec functions that take their arguments one by one. */
static int exec_list(typeof(execve) *exec, const char *path, const char *first, va_list *rest,
		     bool has_environment)
{
	size_t count = 1;
	va_list again;

	va_copy(again, *rest);
	for (const char *argument = first; argument; argument = va_arg(again, const char *))
		count++;
	va_end(again);

	char *argv[count];

	argv[0] = (char *)first;
	for (size_t i = 1; i < count; i++)
		argv[i] = va_arg(*rest, char *);
	return exec(path, argv, has_environment ? va_arg(*rest, char **) : environ);
}

#define LIST_HOOK(name, exec, has_environment)                                 \
	int name(const char *path, const char *first, ...)                     \
	{                                                                      \
		va_list rest;                                                  \
		int result;                                                    \
		va_start(rest, first);                                         \
		result = exec_list(exec, path, first, &rest, has_environment); \
		va_end(rest);                                                  \
		return result;                                                 \
	}

LIST_HOOK(execl, execve, false)
LIST_HOOK(execle, execve, true)
LIST_HOOK(execlp, execvpe, false)

HOOK_BEFORE(process_watch_forks(), int, __register_atfork,
	    (void (*before)(void), void (*in_parent)(void), void (*in_child)(void), void *library),
	    (before, in_parent, in_child, library))

/* fork() itself runs the handlers that fork.c registers. This one runs none. */
pid_t _Fork(void)
{
	pid_t child;

	process_before_fork();
	child = REAL(_Fork)();
	process_after_fork(child);
	return child;
}
