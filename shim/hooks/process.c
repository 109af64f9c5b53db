/* fork, exec and spawn. */
#include "shim/process/process.h"

#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/hooks/hook.h"

/* Runs @before, and then libc's function with the same arguments. */
#define HOOK_BEFORE(before, type, name, parameters, arguments) \
	EXPORT type name parameters                            \
	{                                                      \
		before;                                        \
		return REAL(name) arguments;                   \
	}

/* Defines a hook that starts a new program. @announce is the event's function. */
#define STARTING_HOOK(announce, type, name, parameters, arguments) \
	EXPORT type name parameters                                \
	{                                                          \
		struct paused paused = announce();                 \
		type result = REAL(name) arguments;                \
		process_resume(paused);                            \
		return result;                                     \
	}

#define EXEC_HOOK(...) STARTING_HOOK(process_before_exec, __VA_ARGS__)
#define SPAWNING_HOOK(...) STARTING_HOOK(process_before_spawn, __VA_ARGS__)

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
	EXPORT int name(const char *path, const char *first, ...)              \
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
EXPORT pid_t _Fork(void)
{
	pid_t child;

	process_before_fork();
	child = REAL(_Fork)();
	process_after_fork(child);
	return child;
}
