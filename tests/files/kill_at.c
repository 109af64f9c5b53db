/*
 * kill-at N COMMAND...: sends SIGKILL as the command's first thread enters its Nth system call that
 * writes, syncs, renames or removes a file. Exits as a shell would report the command's end.
 */
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	SYSTEM_CALL_STOP = SIGTRAP | 0x80
};

static bool enters_a_change(pid_t pid)
{
	struct __ptrace_syscall_info info;

	if (ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(info), &info) < 0)
		err(2, "PTRACE_GET_SYSCALL_INFO");
	if (info.op != PTRACE_SYSCALL_INFO_ENTRY)
		return false;
	switch (info.entry.nr) {
#ifdef SYS_unlink
	case SYS_unlink:
	case SYS_rename:
#endif
	case SYS_write:
	case SYS_writev:
	case SYS_pwrite64:
	case SYS_pwritev:
	case SYS_pwritev2:
	case SYS_ftruncate:
	case SYS_fsync:
	case SYS_fdatasync:
	case SYS_msync:
	case SYS_unlinkat:
	case SYS_renameat:
	case SYS_renameat2:
		return true;
	default:
		return false;
	}
}

int main(int argc, char **argv)
{
	long left = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
	int status;

	if (left <= 0)
		errx(2, "usage: kill-at N COMMAND...");
	pid_t pid = fork();

	if (pid == 0) {
		if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0)
			execvp(argv[2], argv + 2);
		err(2, "%s", argv[2]);
	}
	if (pid < 0 || waitpid(pid, &status, 0) != pid ||
	    ptrace(PTRACE_SETOPTIONS, pid, NULL,
		   PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL) < 0)
		errx(2, "cannot trace %s", argv[2]);
	while (WIFSTOPPED(status)) {
		long stop = WSTOPSIG(status);

		if (stop == SYSTEM_CALL_STOP && enters_a_change(pid) && --left == 0)
			kill(pid, SIGKILL);
		else
			ptrace(PTRACE_SYSCALL, pid, NULL,
			       stop == SYSTEM_CALL_STOP || stop == SIGTRAP ? 0 : stop);
		if (waitpid(pid, &status, 0) != pid)
			err(2, "waitpid");
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
