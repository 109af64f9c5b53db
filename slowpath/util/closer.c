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

/* Microseconds between the signals that interrupt a close which lingers (SO_LINGER). */
#define SIGNAL_INTERVAL 200
/* How long an exiting acceld waits for its closers. */
#define FINISH_TIME (200 * MILLISECOND)

struct closer {
	pid_t pid;
	const int *fds;
	unsigned count;
	_Alignas(16) char stack[64 * KIB];
};

/*
 * A closer that outlives acceld would keep the whole descriptor table open, with the network device
 * and every program's control connection. So while there are closers, one more process, the
 * sweeper, stands by to empty the table when acceld ends.
 */
static struct closer sweeper;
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

/*
 * acceld's own descriptors are all close-on-exec, so a descriptor is flagged for a closer by
 * clearing FD_CLOEXEC. The sweeper can read that flag however acceld ends.
 */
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

/* Closing a control socket may block on what is in its queue, so for now it is only shut down. */
static void close_or_hang_up(int fd)
{
	if (socket_option(fd, SO_TYPE) == SOCK_SEQPACKET)
		shutdown(fd, SHUT_RDWR);
	else
		close(fd);
}

static void close_own(void)
{
	/* The low descriptors are quick to close, and listing /proc/self/fd needs a free number. */
	close_range(STDERR_FILENO + 1, LOW_DESCRIPTORS - 1, 0);
	for_each_unmarked(close_or_hang_up);
}

static void close_one(int fd)
{
	close(fd);
}

static int run_sweeper(void *argument UNUSED)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	prctl(PR_SET_NAME, "accel-closer");
	prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0);
	while (getppid() == owner && !atomic_load(&finishing))
		sigwaitinfo(&signals, NULL);

	/*
	 * acceld no longer uses errno, so calls may fail. What is likeliest to block is closed
	 * last.
	 */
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

static void stop_idle_sweeper(void)
{
	if (running || !sweeper.pid)
		return;
	kill(sweeper.pid, SIGKILL);
	waitpid(sweeper.pid, NULL, 0);
	sweeper.pid = 0;
}

struct closer *closer_start(const int *fds, unsigned count)
{
	struct closer *closer = malloc(sizeof(*closer));

	if (closer && (sweeper.pid || launch(&sweeper, run_sweeper))) {
		closer->fds = fds;
		closer->count = count;
		if (launch(closer, run_closer)) {
			running++;
			return closer;
		}
	}
	free(closer);
	stop_idle_sweeper();
	return NULL;
}

bool closer_reap(struct closer *closer)
{
	if (!waitpid(closer->pid, NULL, WNOHANG))
		return false;
	free(closer);
	running--;
	stop_idle_sweeper();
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
	/* Do not leave this to the sweeper: the next acceld must find the device free. */
	linger_limit_begin();
	close_own();
	linger_limit_end();
	atomic_store(&finishing, true);
	if (sweeper.pid)
		kill(sweeper.pid, SIGTERM);
	else
		launch(&sweeper, run_sweeper);
	for (deadline = clock_now() + FINISH_TIME; clock_now() < deadline;) {
		pid_t ended = waitpid(-1, NULL, WNOHANG);

		if (ended < 0)
			return;
		if (!ended)
			nanosleep(&nap, NULL);
	}
	/* Close the log, or its reader would wait for the closers that are stuck. */
	close_range(0, STDERR_FILENO, 0);
}
