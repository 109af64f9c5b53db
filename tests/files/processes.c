/* Calls that bring in other threads, processes and programs. */
#include "world.h"

#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

enum {
	THREADS = 3,
	APPENDS = 30
};

struct appender {
	int fd;
	struct iovec bytes;
};

static void *append_often(void *argument)
{
	const struct appender *appender = argument;
	long total = 0;

	for (int i = 0; i < APPENDS; i++)
		total += writev(appender->fd, &appender->bytes, 1);
	return (void *)total;
}

/* All write the same bytes, so the file is the same in whatever order they run. */
CALL(threads, 2)
{
	struct appender appender = { *slot, { any_bytes(), pick(1000) } };
	pthread_t running[THREADS];
	struct stat status;

	for (int i = 0; i < THREADS; i++)
		if (pthread_create(&running[i], NULL, append_often, &appender))
			abort();
	for (int i = 0; i < THREADS; i++) {
		void *total;

		fstat(*slot, &status);
		pthread_join(running[i], &total);
		printf(" %ld", (long)total);
	}
	return 0;
}

static struct appender interrupter;
static volatile sig_atomic_t interruptions_left;

static void append_from_handler(int number)
{
	int error = errno;

	if (number == SIGALRM && interruptions_left > 0) {
		interruptions_left--;
		if (write(interrupter.fd, interrupter.bytes.iov_base, interrupter.bytes.iov_len) >
		    0)
			fsync(interrupter.fd);
	}
	errno = error;
}

/* A handler's appends may come in the middle of the program's own. */
CALL(signals, 1)
{
	struct itimerval often = { { 0, 100 }, { 0, 20 } };
	sigset_t alarm, others;

	interrupter = (struct appender){ *slot, { any_bytes(), pick(20000) } };
	interruptions_left = 4;
	sigaction(SIGALRM,
		  &(struct sigaction){ .sa_handler = append_from_handler, .sa_flags = SA_RESTART },
		  NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	long total = (long)append_often(&interrupter);

	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	sigprocmask(SIG_BLOCK, &alarm, &others);
	while (interruptions_left > 0)
		sigsuspend(&others);
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	sigprocmask(SIG_SETMASK, &others, NULL);
	printf(" %ld", total);
	return 0;
}

static long status_of(pid_t pid)
{
	int status;

	return pid < 0 || waitpid(pid, &status, 0) != pid ? -1 : status;
}

int act_as_child(int fd, const char *name)
{
	int own = open(name, O_WRONLY | O_APPEND);

	show(lseek(fd, 0, SEEK_CUR));
	show(write(fd, "inherited\n", 10));
	show(write(own, "opened\n", 7));
	show_file(name, false);
	return fflush(stdout);
}

/* The parent appends after the fork too, before the child does anything. */
CALL(fork_child, 4)
{
	const char *name = any_name();
	uint32_t role = variant(4);
	int gate[2];

	if (pipe(gate))
		return -1;
	fflush(stdout);
	pid_t pid = fork();

	if (pid == 0) {
		close(gate[1]);
		show(read(gate[0], buffer, 1));
		if (role == 0)
			show(append_some(*slot));
		else if (role == 1)
			show_file(name, false);
		else if (role == 2)
			act_as_child(*slot, name);
		exit(0);
	}
	long appended = pick(2) ? append_some(*slot) : 0;

	close(gate[0]);
	close(gate[1]);
	long status = status_of(pid);

	printf(" %ld", appended);
	return status;
}

CALL(spawn_child, 2)
{
	char fd[16], *no_shim[] = { NULL };
	char *arguments[] = { (char *)program, "--child", fd, (char *)any_name(), NULL };
	char **environment = variant(2) ? environ : no_shim;
	posix_spawn_file_actions_t actions;
	uint32_t how = variant(3);
	pid_t pid = -1;

	snprintf(fd, sizeof(fd), "%d", how == 1 ? 50 : *slot);
	fflush(stdout);
	if (how == 0) {
		/* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork) */
		pid = vfork();
		if (pid == 0) {
			execve(program, arguments, environment);
			_exit(1);
		}
		return status_of(pid);
	}
	posix_spawn_file_actions_init(&actions);
	if (how == 1)
		posix_spawn_file_actions_adddup2(&actions, *slot, 50);
	errno = posix_spawn(&pid, program, &actions, NULL, arguments, environment);
	posix_spawn_file_actions_destroy(&actions);
	return status_of(pid);
}

CALL(shell, 1)
{
	char command[64];

	snprintf(command, sizeof(command), "echo shell >>%s", names[pick(NAMES - 1)]);
	if (variant(2))
		return system(command);	    /* NOLINT(cert-env33-c) */
	FILE *stream = popen(command, "r"); /* NOLINT(cert-env33-c) */

	return stream ? pclose(stream) : -1;
}

CALL(execute, 1)
{
	char words[2 + SLOTS][16], *arguments[4 + SLOTS + 1] = { (char *)program, "--resume" };

	if (variant(2))
		return execv("missing", arguments);
	for (int i = 0; i < 2 + SLOTS; i++) {
		int value = i == 0 ? world.seed : i == 1 ? world.step + 1 : world.slots[i - 2];

		if (i >= 2 && fcntl(value, F_GETFD))
			value = -1;
		snprintf(words[i], sizeof(words[i]), "%d", value);
		arguments[2 + i] = words[i];
	}
	printf("\n");
	fflush(stdout);
	return execv(program, arguments);
}

static long limit_size(rlim_t size)
{
	struct rlimit limit = { size, RLIM_INFINITY };

	switch (variant(3)) {
	case 0:
		return setrlimit(RLIMIT_FSIZE, &limit);
	case 1:
		return prlimit(0, RLIMIT_FSIZE, &limit, NULL);
	default:
		return syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, &limit, NULL);
	}
}

CALL(append_under_a_limit, 1)
{
	/* The output is a file too. */
	fflush(stdout);
	signal(SIGXFSZ, SIG_IGN);
	show(limit_size(any_offset()));
	show(append_some(*slot));
	return limit_size(RLIM_INFINITY);
}

CALL(keep_user, 1)
{
	return variant(2) ? setuid(getuid()) : setgid(getgid());
}
