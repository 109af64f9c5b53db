/* The calls that start a new program. */
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "shim/hooks/serve.h"
#include "shim/process/process.h"

long serve_execve(enum front front, const char *path, char *const argv[], char *const envp[])
{
	return DURING(process_before_exec(), PASS_ON(front, execve, path, argv, envp));
}

EXPORT int execve(const char *path, char *const argv[], char *const envp[])
{
	return (int)libc_result(serve_execve(FRONT_LIBC, path, argv, envp));
}

long serve_execveat(enum front front, int fd, const char *path, char *const argv[],
		    char *const envp[], int flags)
{
	return DURING(process_before_exec(), PASS_ON(front, execveat, fd, path, argv, envp, flags));
}

EXPORT int execveat(int fd, const char *path, char *const argv[], char *const envp[], int flags)
{
	return (int)libc_result(serve_execveat(FRONT_LIBC, fd, path, argv, envp, flags));
}

/* libc builds the rest on those two system calls, past the hooks. */

EXPORT int execv(const char *path, char *const argv[])
{
	return DURING(process_before_exec(), REAL(execv)(path, argv));
}

EXPORT int execvp(const char *file, char *const argv[])
{
	return DURING(process_before_exec(), REAL(execvp)(file, argv));
}

EXPORT int execvpe(const char *file, char *const argv[], char *const envp[])
{
	return DURING(process_before_exec(), REAL(execvpe)(file, argv, envp));
}

EXPORT int fexecve(int fd, char *const argv[], char *const envp[])
{
	return DURING(process_before_exec(), REAL(fexecve)(fd, argv, envp));
}

/* Collects a list of arguments into an array for @exec. An environment may follow the list. */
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

EXPORT int execl(const char *path, const char *first, ...)
{
	va_list rest;
	int result;

	va_start(rest, first);
	result = exec_list(execve, path, first, &rest, false);
	va_end(rest);
	return result;
}

EXPORT int execle(const char *path, const char *first, ...)
{
	va_list rest;
	int result;

	va_start(rest, first);
	result = exec_list(execve, path, first, &rest, true);
	va_end(rest);
	return result;
}

EXPORT int execlp(const char *file, const char *first, ...)
{
	va_list rest;
	int result;

	va_start(rest, first);
	result = exec_list(execvpe, file, first, &rest, false);
	va_end(rest);
	return result;
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
		       const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])
{
	return DURING(process_before_spawn(),
		      REAL(posix_spawn)(pid, path, actions, attributes, argv, envp));
}

EXPORT int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
			const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])
{
	return DURING(process_before_spawn(),
		      REAL(posix_spawnp)(pid, file, actions, attributes, argv, envp));
}

/* The list of actions is opaque, so this is the last chance to see that @fd is passed on. */
EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int fd, int target)
{
	fd_escape(fd, REASON_exec);
	return REAL(posix_spawn_file_actions_adddup2)(actions, fd, target);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
	return DURING(process_before_spawn(), REAL(popen)(command, mode));
}
