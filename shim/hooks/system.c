/*
 * system(), built on the hooks for sigaction() and posix_spawn().
 *
 * libc's own system() saves and restores the actions of SIGINT and SIGQUIT past the hooks. It would
 * bring back a handler of the shim's that is out of date, or one of the program's that the shim has
 * not wrapped. It also does not tell when its child has started, which limit_pin() needs to know.
 */
#include <gnu/libc-version.h>
#include <paths.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shim/hooks/hook.h"

#define SHELL_NOT_RUN W_EXITCODE(127, 0)

/* These signals are ignored while any thread is in system(). Under the process lock. */
static struct {
	const int number;
	struct sigaction saved;
} ignored[] = { { SIGINT }, { SIGQUIT } };
static unsigned callers;

/* Returns the signals that the shell must reset to their default action. */
static sigset_t ignore_signals(void)
{
	const struct sigaction ignore = { .sa_handler = SIG_IGN };
	sigset_t to_reset = { 0 };

	process_lock();
	for (size_t i = 0; i < ARRAY_SIZE(ignored); i++) {
		if (!callers)
			sigaction(ignored[i].number, &ignore, &ignored[i].saved);
		if (ignored[i].saved.sa_handler != SIG_IGN)
			LIBC(sigaddset)(&to_reset, ignored[i].number);
	}
	callers++;
	process_unlock();
	return to_reset;
}

static void restore_signals(void)
{
	process_lock();
	callers--;
	for (size_t i = 0; !callers && i < ARRAY_SIZE(ignored); i++)
		sigaction(ignored[i].number, &ignored[i].saved, NULL);
	process_unlock();
}

/* Returns 0 or an errno. */
static int spawn_shell(pid_t *shell, const char *command, const sigset_t *mask,
		       const sigset_t *to_reset)
{
	char *argv[] = { "sh", "-c", (char *)command, NULL, NULL };
	posix_spawnattr_t attributes;
	int error;

	/* From this version on, libc keeps the shell from taking the command for an option. */
	if (LIBC(strverscmp)(LIBC(gnu_get_libc_version)(), "2.38") >= 0) {
		argv[2] = "--";
		argv[3] = (char *)command;
	}
	LIBC(posix_spawnattr_init)(&attributes);
	LIBC(posix_spawnattr_setsigmask)(&attributes, mask);
	LIBC(posix_spawnattr_setsigdefault)(&attributes, to_reset);
	LIBC(posix_spawnattr_setflags)(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	error = posix_spawn(shell, _PATH_BSHELL, NULL, &attributes, argv, environ);
	LIBC(posix_spawnattr_destroy)(&attributes);
	return error;
}

/* Returns the wait status, or -1. */
static int wait_for(pid_t shell)
{
	int status;

	return TEMP_FAILURE_RETRY(LIBC(waitpid)(shell, &status, 0)) == shell ? status : -1;
}

static void on_cancel(void *shell)
{
	LIBC(kill)(*(pid_t *)shell, SIGKILL);
	/* A thread that is being cancelled acts on no further cancellation point. */
	wait_for(*(pid_t *)shell);
	restore_signals();
}

static int wait_or_cancel(pid_t shell)
{
	int status;

	pthread_cleanup_push(on_cancel, &shell);
	status = wait_for(shell);
	pthread_cleanup_pop(false);
	return status;
}

static int run_in_shell(const char *command)
{
	sigset_t to_reset = ignore_signals(), child_signal = { 0 }, mask;
	int error, status;
	pid_t shell;

	LIBC(sigaddset)(&child_signal, SIGCHLD);
	LIBC(sigprocmask)(SIG_BLOCK, &child_signal, &mask);
	error = spawn_shell(&shell, command, &mask, &to_reset);
	status = error ? SHELL_NOT_RUN : wait_or_cancel(shell);
	restore_signals();
	LIBC(sigprocmask)(SIG_SETMASK, &mask, NULL);
	if (error)
		errno = error;
	return status;
}

EXPORT int system(const char *command)
{
	return command ? run_in_shell(command) : !run_in_shell("exit 0");
}
