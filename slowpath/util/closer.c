/*
 * A closer also shares errno and the allocator with acceld, which runs meanwhile. So it makes only
 * system calls, and only such as do not fail.
 */
#include "slowpath/util/closer.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "slowpath/util/descriptors.h"
#include "slowpath/util/linger.h"
#include "slowpath/util/loop.h"
#include "slowpath/util/sockets.h"

/* A signal ends the wait of a socket with SO_LINGER. */
#define SIGNAL_INTERVAL 200
#define FINISH_TIME (200 * MILLISECOND)

struct closer {
	pid_t pid;
	const int *fds;
	unsigned count;
	_Alignas(16) char stack[64 * KIB];
};

/*
 * A closer that outlives acceld keeps the whole table open: the port, and every program's
 * connection. So while there are closers, one more stands by to empty it.
 */
static struct closer heir;
static unsigned running;
static pid_t owner;
static atomic_bool finishing;
static void (*report_end)(void);

static void on_alarm(int number UNUSED)
{
}

static void keep_interrupting(void)
{
	const struct timeval interval = { .tv_usec = SIGNAL_INTERVAL };
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGALRM);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm, .sa_flags = SA_RESTART },
		  NULL);
	sigprocmask(SIG_UNBLOCK, &signals, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ interval, interval }, NULL);
}

static int run_closer(void *argument)
{
	const struct closer *closer = argument;

	prctl(PR_SET_NAME, "accel-closer");
	keep_interrupting();
	/* Unlike close(), this does not pass on a file system's error. */
	for (unsigned i = 0; i < closer->count; i++)
		close_range((unsigned)closer->fds[i], (unsigned)closer->fds[i], 0);
	return 0;
}

/* All our own are close-on-exec. This mark goes with the descriptor, however acceld ends. */
void closer_mark(int fd)
{
	fcntl(fd, F_SETFD, 0);
}

static void for_each_unmarked(void (*act)(int fd))
{
	int directory = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	_Alignas(struct dirent64) char entries[4 * KIB];
	ssize_t length;

	while ((length = getdents64(directory, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < length;) {
			const struct dirent64 *entry = (const void *)(entries + at);
			int fd = (int)strtol(entry->d_name, NULL, 10);

			if (fd > STDERR_FILENO && fd != directory && fcntl(fd, F_GETFD) > 0)
				act(fd);
			at += entry->d_reclen;
		}
	}
	close(directory);
}

/* A control socket may have anything in its queue, so for now its peer is only told. */
static void close_or_hang_up(int fd)
{
	if (socket_option(fd, SO_TYPE) == SOCK_SEQPACKET)
		shutdown(fd, SHUT_RDWR);
	else
		close(fd);
}

static void close_own(void)
{
	/* These are only placeholders, and the listing needs a number. */
	close_range(STDERR_FILENO + 1, LOW_DESCRIPTORS - 1, 0);
	for_each_unmarked(close_or_hang_up);
}

static void close_one(int fd)
{
	close(fd);
}

static int run_heir(void *argument UNUSED)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	prctl(PR_SET_NAME, "accel-closer");
	prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0);
	while (getppid() == owner && !atomic_load(&finishing))
		sigwaitinfo(&signals, NULL);

	/* errno is ours now. What is likeliest to keep us waiting comes last. */
	keep_interrupting();
	if (!atomic_load(&finishing))
		close_range(0, STDERR_FILENO, 0);
	close_own();
	for_each_unmarked(close_one);
	close_range(STDERR_FILENO + 1, ~0u, 0);
	return 0;
}

static bool launch(struct closer *closer, int (*run)(void *))
{
	closer->pid = max_of(0, clone(run, closer->stack + sizeof(closer->stack),
				      CLONE_VM | CLONE_FILES | SIGCHLD, closer));
	return closer->pid;
}

static void dismiss_idle_heir(void)
{
	if (running || !heir.pid)
		return;
	kill(heir.pid, SIGKILL);
	waitpid(heir.pid, NULL, 0);
	heir.pid = 0;
}

struct closer *closer_start(const int *fds, unsigned count)
{
	struct closer *closer = malloc(sizeof(*closer));

	if (closer && (heir.pid || launch(&heir, run_heir))) {
		closer->fds = fds;
		closer->count = count;
		if (launch(closer, run_closer)) {
			running++;
			return closer;
		}
	}
	free(closer);
	dismiss_idle_heir();
	return NULL;
}

bool closer_reap(struct closer *closer)
{
	if (!waitpid(closer->pid, NULL, WNOHANG))
		return false;
	free(closer);
	running--;
	dismiss_idle_heir();
	return true;
}

static void on_child(struct watch *watch)
{
	struct signalfd_siginfo ignored;

	if (read(watch->fd, &ignored, sizeof(ignored)) > 0)
		report_end();
}

bool closers_init(void (*on_end)(void))
{
	static struct watch watch;
	sigset_t signals;

	owner = getpid();
	report_end = on_end;
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	return !sigprocmask(SIG_BLOCK, &signals, NULL) &&
	       loop_add(&watch, signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), on_child);
}

void closers_finish(void)
{
	const struct timespec nap = to_timespec(MILLISECOND);
	uint64_t deadline;

	if (!owner)
		return;
	/* Not left to the heir: the next acceld must find the port free once we have gone. */
	linger_limit_begin();
	close_own();
	linger_limit_end();
	atomic_store(&finishing, true);
	if (heir.pid)
		kill(heir.pid, SIGTERM);
	else
		launch(&heir, run_heir);
	for (deadline = clock_now() + FINISH_TIME; clock_now() < deadline;) {
		pid_t ended = waitpid(-1, NULL, WNOHANG);

		if (ended < 0)
			return;
		if (!ended)
			nanosleep(&nap, NULL);
	}
	/* Whoever reads our log would wait for the closers that are left. */
	close_range(0, STDERR_FILENO, 0);
}
