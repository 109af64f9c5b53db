#include "slowpath/supervisor/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/control/captures.h"
#include "slowpath/control/registry.h"
#include "slowpath/daemon.h"
#include "slowpath/supervisor/watchdog.h"
#include "slowpath/util/loop.h"

#define PROGRAM "accel-fastpath"

#define START_TIMEOUT_MS 60000
#define STOP_TIME (2 * SECOND)
#define FIRST_BACK_OFF (10 * MILLISECOND)
#define LONGEST_BACK_OFF (5 * SECOND)

/* The fast path of a killed acceld, and then the kernel, let go of the port a little later. */
#define START_TRIES 5

static char path[PATH_MAX + sizeof(PROGRAM)];
static pid_t child;
static bool ready;
static struct watch link_watch = { .fd = -1 }, doorbell_watch;
static int fast_doorbell;
static uint64_t started_at, restart_at = NEVER, back_off;
static struct scaling scaling;
static struct watchdog watchdog;
static char failure[LINK_TEXT_MAX];

static bool find_program(void)
{
	ssize_t length = readlink("/proc/self/exe", path, PATH_MAX);
	char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;

	if (slash)
		memcpy(slash + 1, PROGRAM, sizeof(PROGRAM));
	return (slash && !access(path, X_OK)) || fail("cannot run %s: %s; install it beside acceld",
						      slash ? path : PROGRAM, strerror(errno));
}

/* Runs in the child. SIGINT stays blocked: on Ctrl-C we still need it, to send our resets. */
static void exec_fast_path(int link_fd, pid_t parent)
{
	struct link_message message = { .version = LINK_VERSION, .op = LINK_FAILED };
	const struct options *options = &acceld.options;
	sigset_t signals;

	/* One that is stopped or hung would not see the link close, and would keep the arenas. */
	prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	/* libxdp and libbpf would print their own lines. */
	if (options->interface[0] && !getenv("ACCEL_DPDK_LOG"))
		dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
	unsetenv("LD_PRELOAD");
	unsetenv("NOTIFY_SOCKET");

	if (options->has_cpus)
		sched_setaffinity(0, sizeof(options->cpus), &options->cpus);
	/* It gets nothing that we inherited. */
	close_range(LINK_FD, ~0u, CLOSE_RANGE_CLOEXEC);
	if (dup2(link_fd, LINK_FD) == LINK_FD && !fcntl(LINK_FD, F_SETFD, 0))
		execl(path, PROGRAM, (char *)NULL);
	snprintf(message.text, sizeof(message.text), "cannot run " PROGRAM ": %s; reinstall accel",
		 strerror(errno));
	message_send(link_fd, &message, sizeof(message), NULL, 0);
	_exit(EXIT_FAILURE);
}

static void on_link(struct watch *watch);

static bool spawn(void)
{
	struct link_message start = { .version = LINK_VERSION, .op = LINK_START };
	const struct fd_list fds = { 3, { acceld.shm_fd, fast_doorbell, doorbell_watch.fd } };
	const struct timeval patience = { .tv_usec = LOOK_INTERVAL };
	pid_t parent = getpid();
	int pair[2];

	if (acceld.device->prepare)
		acceld.device->prepare(start.text);
	failure[0] = '\0';
	started_at = clock_now();
	scaling_start(&scaling, &acceld.options.scaling, acceld.shm, started_at);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		return false;
	setsockopt(pair[0], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	child = loop_add(&link_watch, pair[0], on_link) &&
				message_send(pair[0], &start, sizeof(start), &fds, 0) > 0
			? fork_with_descriptor(&pair[1])
			: -1;
	if (!child)
		exec_fast_path(pair[1], parent);
	close(pair[1]);
	if (child < 0) {
		snprintf(failure, sizeof(failure),
			 "cannot start " PROGRAM ": %s; check acceld's limits", strerror(errno));
		loop_remove(&link_watch);
		child = 0;
	}
	watchdog_start(&watchdog, acceld.shm, child, probe_thread, started_at);
	stat_set(acceld.stack.stats, fastpath_pid, (uint64_t)child);
	captures_resend();
	return child;
}

/* Once this returns the fast path runs no more. It stays to be reaped. */
static void kill_child(void)
{
	siginfo_t ignored;

	kill(child, SIGKILL);
	waitid(P_PID, (id_t)child, &ignored, WEXITED | WNOWAIT);
}

static bool child_is_gone(void)
{
	siginfo_t exited = { 0 };

	return !child || waitid(P_PID, (id_t)child, &exited, WEXITED | WNOWAIT | WNOHANG) ||
	       exited.si_pid;
}

/* @waited is how long it has kept us waiting. Its hang-up brings the restart. */
static void kill_child_if_hung(uint64_t waited, uint64_t now)
{
	if ((!watchdog_look(&watchdog, ready, now) &&
	     !watchdog_is_overdue(&watchdog, waited, now)) ||
	    child_is_gone())
		return;
	snprintf(failure, sizeof(failure), "the fast path has hung; starting another");
	stat_add(acceld.stack.stats, fastpath_hangs, 1);
	kill_child();
}

static bool holder_is_gone(uint64_t waited)
{
	uint64_t now = clock_now();

	service_keep_alive(now);
	if (child)
		kill_child_if_hung(waited, now);
	return child_is_gone();
}

static int reap(void)
{
	int status = 0;

	kill(child, SIGKILL);
	waitpid(child, &status, 0);
	loop_remove(&link_watch);
	child = 0;
	ready = false;
	store_relaxed(&acceld.shm->messages_done, load_relaxed(&acceld.shm->messages_sent));
	store_relaxed(&acceld.shm->cores_active, 0);
	stat_set(&acceld.shm->fast[0].stats, link_up, 0);
	stat_set(acceld.stack.stats, fastpath_pid, 0);
	stack_fast_path_died(&acceld.stack);
	return status;
}

static void schedule_restart(void)
{
	uint64_t now = clock_now();

	back_off = now - started_at > LONGEST_BACK_OFF ? 0
						       : clamp(ready ? back_off : 2 * back_off,
							       FIRST_BACK_OFF, LONGEST_BACK_OFF);
	restart_at = now + back_off;
}

/* Returns false once the fast path has hung up. */
static bool read_link(void)
{
	struct link_message message;
	ssize_t got = message_receive(link_watch.fd, &message, sizeof(message), NULL, MSG_DONTWAIT);

	if (got != sizeof(message))
		return got == -EAGAIN || got == -ECONNRESET;
	if (message.op == LINK_FAILED) {
		snprintf(failure, sizeof(failure), "%.*s", LINK_TEXT_MAX - 1, message.text);
	} else if (message.op == LINK_READY && !ready) {
		if (acceld.device->started && !acceld.device->started()) {
			acceld.stopping = acceld.failed = true;
			return true;
		}
		ready = true;
		registry_resend();
		stack_fast_path_started(&acceld.stack);
	}
	return true;
}

static void on_link(struct watch *watch UNUSED)
{
	int status;

	if (read_link())
		return;
	schedule_restart();
	status = reap();
	if (failure[0])
		log_line("%s", failure);
	else if (WIFSIGNALED(status))
		log_line("the fast path has stopped (%s); starting another",
			 strsignal(WTERMSIG(status)));
}

static void on_doorbell(struct watch *watch)
{
	eventfd_t count;

	eventfd_read(watch->fd, &count);
}

static bool start_and_wait(void)
{
	if (!spawn())
		return false;
	while (!ready && !acceld.failed) {
		struct pollfd link = { .fd = link_watch.fd, .events = POLLIN };

		if (TEMP_FAILURE_RETRY(poll(&link, 1, START_TIMEOUT_MS)) != 1 || !read_link()) {
			reap();
			return false;
		}
	}
	return true;
}

bool supervisor_start(void)
{
	if (!find_program())
		return false;
	spin_holder_is_gone = holder_is_gone;
	fast_doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (fast_doorbell < 0 ||
	    !loop_add(&doorbell_watch, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), on_doorbell))
		return fail("cannot make an eventfd: %s; check acceld's limits", strerror(errno));
	for (int tries = 0; tries < START_TRIES; tries++) {
		if (start_and_wait())
			return ready;
	}
	return fail("%s", failure[0] ? failure
				     : PROGRAM
				  " did not start; run again with ACCEL_DPDK_LOG=1 to see why");
}

uint64_t supervisor_serve(uint64_t now)
{
	if (now >= restart_at) {
		restart_at = NEVER;
		stat_add(acceld.stack.stats, fastpath_restarts, 1);
		if (!spawn())
			schedule_restart();
	}
	if (!child)
		return restart_at;
	kill_child_if_hung(0, now);
	if (!ready)
		return watchdog.next_look;
	if (scaling_serve(&scaling, now))
		eventfd_write(fast_doorbell, 1);
	return min_of(scaling_deadline(&scaling), watchdog.next_look);
}

void supervisor_stop(void)
{
	const struct timespec nap = to_timespec(MILLISECOND);
	uint64_t deadline = clock_now() + STOP_TIME;

	if (!child)
		return;
	supervisor_wake_fast_path();
	while (ready && ring_peek(&acceld.shm->outgoing) && clock_now() < deadline)
		nanosleep(&nap, NULL);
	shutdown(link_watch.fd, SHUT_WR);
	while (!child_is_gone() && clock_now() < deadline)
		nanosleep(&nap, NULL);
	reap();
}

bool supervisor_is_ready(void)
{
	return ready;
}

void supervisor_rescale(void)
{
	scaling_adjust(&scaling, &acceld.options.scaling);
}

void supervisor_wake_fast_path(void)
{
	_Atomic uint32_t *asleep = &acceld.shm->fast[0].asleep;

	/* It sets the flag and then looks for work. One of us sees the other. */
	full_fence();
	if (atomic_load(asleep) && atomic_exchange(asleep, 0))
		eventfd_write(fast_doorbell, 1);
}

uint32_t supervisor_send(enum link_op op, uint32_t program, uint32_t ready_set,
			 const struct fd_list *fds)
{
	const struct link_message message = { LINK_VERSION, op, program, ready_set, "" };
	uint64_t start = clock_now();
	ssize_t sent;

	/* Captures are few, and must be waiting for it when it takes its first frame. */
	if (op == LINK_CAPTURE ? !child : !ready)
		return atomic_load(&acceld.shm->messages_sent);
	do
		sent = message_send(link_watch.fd, &message, sizeof(message), fds, 0);
	while (sent == -EAGAIN && !holder_is_gone(clock_now() - start));
	/* One that has missed a message must not go on. Its hang-up brings the restart. */
	if (sent < 0)
		kill_child();
	return atomic_fetch_add(&acceld.shm->messages_sent, 1) + 1;
}

bool supervisor_has_read(uint32_t ticket)
{
	return !seq_before(atomic_load(&acceld.shm->messages_done), ticket);
}
